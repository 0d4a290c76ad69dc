"""Making a model without training it."""

from netcli.engine.network import Network
from netcli.errors import NetcliError
from netcli.model.inheritance import adopt_codecs
from netcli.model.model import Model
from netcli.model.weights import Weights
from netcli.notices import listening, notify
from netcli.progress import Observer
from netcli.spec.sections import Input, Spec
from netcli.training.dataset import Data, Dataset
from netcli.training.fitting import awaiting_data, fit_tensors
from netcli.training.prepare import (
    Reading,
    build_model,
    has_new_head,
    own_spec,
    read_data,
    solve,
)


def outline(spec: Spec, data: Data | None, observer: Observer) -> Model:
    """The model that `initialize` would make, without its tensors."""
    spec = own_spec(spec)
    reading = data and _read_for_init(spec, data, observer, has_new_head(spec, None))
    return Model(spec, solve(spec, reading, None).network, [])


def initialize(
    spec: Spec, data: Data | None, weights: Weights | None, seed: int, observer: Observer
) -> Model:
    spec = own_spec(spec)
    spec.training.seed = seed
    if weights:
        weights = adopt_codecs(spec, weights)
    if data is None:
        model = build_model(spec, None, None, weights, seed)
        if weights or not model.unlearned:
            _require_stated(model)
        if weights and weights.model and _same_columns(spec, weights.model.spec):
            model.layout = weights.model.layout
        return model
    if weights and not weights.model and any(_is_unstated(input) for input in spec.inputs):
        notify("the encoders learn from --data. The weights suit them only if trained likewise.")
    is_new = weights is None and has_new_head(spec, None)
    reading = _read_for_init(spec, data, observer, is_new)
    model = build_model(spec, None, reading, weights, seed)
    if awaiting_data(model):
        fit_tensors(model, reading.dataset.encode(model, reading.usable, None), reading.split)
    return model


def _is_unstated(input: Input) -> bool:
    return bool(input.encoder and input.encoder.unstated())


def _same_columns(spec: Spec, other: Spec) -> bool:
    names = [[input.column_names for input in each.inputs] for each in (spec, other)]
    return names[0] == names[1] and spec.output.targets == other.output.targets


def _read_for_init(spec: Spec, data: Data, observer: Observer, is_new: bool) -> Reading:
    """As for training, except that the data may hold inputs alone."""
    has_target = True
    try:
        with listening(lambda _: None):
            Dataset(spec, None, data, observer, has_target=True)
    except NetcliError:
        has_target = False
    return read_data(
        spec, None, data, spec.training, observer, has_target=has_target, has_new_head=is_new
    )


def _require_stated(model: Model) -> None:
    """Weights that were trained elsewhere mean nothing without their scaling and labels."""
    network, decoder = model.network, model.spec.output.decoder
    codecs = [
        input.encoder
        for input, chain in zip(model.spec.inputs, network.inputs, strict=True)
        if _first_weight(network, chain.name) not in model.unlearned
    ]
    for codec in (*codecs, None if has_new_head(model.spec, model) else decoder):
        if codec and (missing := codec.unstated()):
            raise NetcliError(
                f"the weights are given, so this {codec.type} {codec.family} must state {missing} "
                "as they were in training. Add that, or learn it with init --data.",
                codec.place(),
            )


def _first_weight(network: Network, input_name: str) -> str | None:
    """The first weight that an input meets: in its own layers, or else in the main chain."""
    drawn = [name for name, slot in network.slots.items() if slot.is_drawn]
    own = [name for name in drawn if name.startswith(f"{input_name}.")]
    return next(iter(own or [name for name in drawn if not name.startswith("input.")]), None)
