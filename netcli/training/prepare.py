"""From a spec or a model, and data, to all that training needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Values, is_varying
from netcli.engine.backbone import common_backbone
from netcli.engine.network import Network
from netcli.errors import NetcliError, listed
from netcli.features.feature import StepLimits
from netcli.heads import Head
from netcli.layers.attention import Positions
from netcli.layers.autoregression import Autoregression
from netcli.layers.embedding import Embedding
from netcli.model.build import solve
from netcli.model.columns import Match, match_examples, match_scored
from netcli.model.model import Model
from netcli.model.signature import Signature, signature_of
from netcli.notices import listening
from netcli.spec.sections import Spec, Training
from netcli.system import machine
from netcli.training.backbone import image_embeddings
from netcli.training.dataset import Data, Encoded, survey
from netcli.training.duplicates import find_originals
from netcli.training.evaluate import weighted_if_given
from netcli.training.examples import Examples, Rows
from netcli.training.initialize import (
    Learned,
    learn,
    learn_every_row,
    new_heads,
    new_model,
    with_fitted_tensors,
    with_typical_row,
)
from netcli.training.objective import Objective
from netcli.training.split import ALWAYS_TRAINING, Split, random_blocks, with_duplicates_together

_CHOSEN = ("epochs", "batch_size", "learning_rate", "patience")
_USUAL_STEPS = 4000
_FINE_TUNING_STEPS = 1000
_FINE_TUNING_RATE = 0.005
_MOST_STEPS = 200_000
_MOST_EPOCHS = 1000
_USUAL_EPOCHS = 15


class Settings(NamedTuple):
    """A training section, and the values of those of its keys that it may leave out."""

    section: Training
    epochs: int
    batch_size: int
    learning_rate: float
    patience: int
    freeze: Sequence[str]

    def as_section(self) -> Training:
        return self.section.replace(**{key: getattr(self, key) for key in _CHOSEN})


class Prepared(NamedTuple):
    """What every member of a run trains from. Nothing in it changes, so runs can share it."""

    model: Model  # With the tensors to start from.
    network: Network  # The part of its net that is trained, with --freeze applied.
    objective: Objective
    settings: Settings
    examples: Examples
    split: Split
    validation: Examples | None  # From a file of its own.
    # Prepares the same run on every row, where the settings ask for a refit.
    prepare_refit: "Callable[[], Prepared] | None" = None
    backbone_features: Mapping[str, Values] = {}  # Those computed already, for `past_backbone`.
    last_epochs: Sequence[int] = ()  # In a refit, each member's best epoch from before.

    def last_epoch(self, member: int) -> int:
        return self.last_epochs[member] if self.last_epochs else self.settings.epochs

    @property
    def starts_fitted(self) -> bool:
        """Whether the net starts from a regression on these examples, which may be hard to beat."""
        nodes = (node for node in self.network.nodes() if isinstance(node.layer, Autoregression))
        is_fitted = any(f"{node.name}.weight" not in self.model.unlearned for node in nodes)
        return is_fitted and self.model.origin == "initialized"

    def training_rows(self, member: int) -> Rows:
        return Rows(self.examples, self.split.training_rows(member))

    def validation_rows(self, member: int) -> tuple[Rows, Array]:
        """Return the rows that a member is validated on, and the block of each."""
        if self.validation:
            return self.validation.every_row(), random_blocks(len(self.validation.inputs[0]))
        positions = self.split.validation_rows(member)
        return Rows(self.examples, positions), self.split.blocks[positions]


def signature_for(net: Spec | Model, targets: Sequence[str] = ()) -> Signature:
    """That of a spec or a model, with any `targets` that the user names for this run."""
    signature = net.signature if isinstance(net, Model) else signature_of(net)
    return signature.with_targets(targets, isinstance(net, Spec) or all(new_heads(net)))


def prepare(
    start: Spec | Model,
    signature: Signature,
    data: Data,
    validation: Data | None,
    overrides: Mapping[str, Any],
    freeze: Sequence[str],
    earlier: tuple[Learned, Encoded] | None = None,
) -> Prepared:
    """Read, learn from and encode the data. `overrides` replace keys of the training section.

    A refit is given what the `earlier` run made of the data, and reads only what differs.
    """
    if isinstance(start, Model):
        start.require_one_net("be trained further")
    spec = start.spec if isinstance(start, Model) else start
    if spec.series:
        return _prepare_series(start, spec, signature, data, validation, overrides, freeze)
    # The columns that split and weigh the rows stay with the model, unlike other overrides.
    lasting = {key: overrides[key] for key in ("group", "time", "row_weights") if key in overrides}
    spec = spec.replace(training=spec.training.replace(**lasting))
    section, asked = spec.training.replace(**overrides), signature
    if validation:
        section = section.replace(validation=0.0, refit=False)
    elif section.refit and section.validation == 0:
        section = section.replace(validation=None)  # It will train on every row in the end.
    signature = replace(signature, reserved=section.columns)
    # A trained model keeps its split, so that on the same data it holds out the same rows.
    record = isinstance(start, Model) and start.training
    splitting = section.replace(seed=record["split"]["seed"]) if record else section
    if earlier:
        learned = learn_every_row(earlier[0])
    else:
        match = match_examples(signature, data.source, data.targets)
        learned = learn(match, new_heads(start), splitting, spec)
    dataset, split, signature = learned
    model = _solved(start, spec, signature, dataset.match, section.seed)
    network, rows = model.network.frozen(freeze), len(split.training_rows(0))
    settings = settings_for(model.spec, section, freeze, rows, network)

    signature = _without_step_limits(model, network)
    encoded = Encoded(signature, dataset.encode(signature, earlier[1] if earlier else None))
    dataset.require_aligned(encoded.examples, network)
    examples = dataset.weighted(encoded.examples, section.row_weights)
    for at in np.flatnonzero(new_heads(start)).tolist():
        model.heads[at].require_learnable(own.values for own in examples.every_row().targets(at))
    known: dict[str, Values] = {}
    if (split.folds != ALWAYS_TRAINING).any():
        embed = partial(image_embeddings, model, network, examples, known)
        groups = dataset.groups(section.group) if section.group and split.by == "groups" else None
        originals = find_originals(examples, model.features, dataset.strata, embed, groups)
        if originals is not None:
            split = with_duplicates_together(split, originals, dataset.strata, splitting)
    model = with_typical_row(with_fitted_tensors(model, examples, split), examples)
    model, split = _with_step_limits(model, network, examples, split)
    _require_targets(model.heads, new_heads(start), examples, split, spec.ensemble)
    marks = dataset.match.decimal_marks()
    model = replace(model, signature=replace(model.signature, decimal_marks=marks))
    objective = Objective(model.heads, Rows(examples, split.training_rows(0)))
    held_out, outliers = _encoded(validation, model) if validation else (None, split.outliers)
    split = split._replace(outliers=outliers)
    refit = _refit(start, asked, data, overrides, settings, split, (learned, encoded))
    return Prepared(model, network, objective, settings, examples, split, held_out, refit, known)


def _prepare_series(
    start: Spec | Model,
    spec: Spec,
    asked: Signature,
    data: Data,
    validation: Data | None,
    overrides: Mapping[str, Any],
    freeze: Sequence[str],
) -> Prepared:
    from netcli.forecasting.training import learn_series

    if validation:
        raise NetcliError(
            "a series is validated on its own newest windows. Put both files' rows in one table, "
            "and give --validation the share of the windows to hold out.",
            validation.source.name,
        )
    if "refit" not in spec.training.written():
        spec = spec.replace(training=spec.training.replace(refit=True))
    section = spec.training.replace(**overrides)
    if section.refit and section.validation == 0:
        section = section.replace(validation=None)
    signature, examples, split = learn_series(asked, data, section)
    model = _solved(start, spec, signature, None, section.seed)
    objective = Objective(model.heads, examples.every_row())
    network, rows = model.network.frozen(freeze), len(split.training_rows(0))
    section = section.replace(time=model.features[0].columns[0])  # For the record of the run.
    settings = settings_for(model.spec, section, freeze, rows, network)
    model = with_fitted_tensors(model, examples, split)
    refit = _refit(start, asked, data, overrides, settings, split)
    return Prepared(model, network, objective, settings, examples, split, None, refit)


def _solved(
    start: Spec | Model, spec: Spec, signature: Signature, data: Match | None, seed: int
) -> Model:
    """With the tensors of `start`, or new ones."""
    if isinstance(start, Spec):
        return new_model(spec, signature, data, seed=seed)
    spec, signature, network, *_ = solve(spec, signature, data)
    members = [member._replace(spec=spec, network=network) for member in start.members]
    return replace(start, signature=signature, members=members)


def _refit(
    start: Spec | Model,
    signature: Signature,
    data: Data,
    overrides: Mapping[str, Any],
    settings: Settings,
    split: Split,
    earlier: tuple[Learned, Encoded] | None = None,
) -> Callable[[], Prepared] | None:
    """What prepares the same run on every row, if that is asked for and differs."""

    def whole() -> Prepared:
        chosen = {key: getattr(settings, key) for key in _CHOSEN} | {"refit": False}
        with listening(lambda _: None):  # They have all been given once.
            changed = {**overrides, **chosen, "validation": 0.0}
            return prepare(start, signature, data, None, changed, settings.freeze, earlier)

    return whole if settings.section.refit and (split.folds != ALWAYS_TRAINING).any() else None


def _require_targets(
    heads: Sequence[Head], are_new: Sequence[bool], examples: Examples, split: Split, members: int
) -> None:
    """Refuse a split that would leave one of several heads with its random weights."""
    for head, is_new, targets in zip(heads, are_new, examples.targets, strict=True):
        if not is_new or targets.rows is None:
            continue
        for member in range(members):
            rows = targets.rows[split.training_rows(member)]
            rows = rows[rows >= 0]
            if len(rows) and (targets.weights is None or targets.weights[rows].any()):
                continue
            cause, fix = "has a weight of 0", "Raise some"
            if not len(rows):
                cause, fix = "is held out", "Hold out other rows, or none with --validation 0"
            raise NetcliError(
                f"every row that has the target {listed(head.targets)} {cause}, so nothing would "
                f"train its output. {fix}, or remove the output."
            )


def _encoded(data: Data, model: Model) -> tuple[Examples, int]:
    """A validation file's examples, and how many of its rows were set aside as outliers."""
    match = match_scored(model.signature, data.source, data.targets)
    dataset = survey(match, [False] * len(model.heads)).without_outliers()
    examples = dataset.encode(model.signature)
    dataset.require_aligned(examples, model.network)
    return weighted_if_given(dataset, examples, model.spec.training), dataset.outliers


def _learning_positions(model: Model, network: Network, position: int) -> list[Positions]:
    """The positions layers on an input's way whose later rows only this run could train."""
    chains = [network.inputs[position], *network.chains[len(network.inputs) :]]
    was_limited = model.features[position].step_limits is not None
    return [
        node.layer
        for chain in chains
        for node in chain.walk()
        if isinstance(node.layer, Positions)
        for slot in network.slots_of(node)
        if slot.is_trained and (was_limited or slot.name in model.unlearned)
    ]


def _without_step_limits(model: Model, network: Network) -> Signature:
    features = [
        replace(feature, step_limits=None) if _learning_positions(model, network, at) else feature
        for at, feature in enumerate(model.features)
    ]
    return replace(model.signature, features=features)


def _with_step_limits(
    model: Model, network: Network, examples: Examples, split: Split
) -> tuple[Model, Split]:
    """Keep the model from positions that it never trained. Its longest row is never held out."""
    features, folds = list(model.features), split.folds
    for at, (feature, values) in enumerate(zip(features, examples.inputs, strict=True)):
        if isinstance(values, Packed) and (layers := _learning_positions(model, network, at)):
            lengths, folds = (
                np.where(folds >= ALWAYS_TRAINING, np.diff(values.offsets), -1),
                folds.copy(),
            )
            folds[lengths.argmax()] = ALWAYS_TRAINING
            trained = max(int(lengths.max()), (feature.step_limits or [1])[0])
            # An answer for each step cannot be cut short.
            may_cut = not any(is_varying(head.sizes) for head in model.heads)
            most = max(trained, min(layer.length for layer in layers) * may_cut)
            features[at] = replace(feature, step_limits=StepLimits(trained, most))
    signature = replace(model.signature, features=features)
    return replace(model, signature=signature), split._replace(folds=folds)


def settings_for(
    spec: Spec, section: Training, freeze: Sequence[str], rows: int, network: Network
) -> Settings:
    """For a solved spec and so many training rows, or an error if its net cannot be trained."""
    if not network.trainable_parameters:
        raise NetcliError("there is nothing to train: the net has no tensor that is not frozen.")
    if any(net and not net.frozen for net in (input.pretrained_net for input in spec.inputs)):
        section = _for_fine_tuning(section, rows)
    settings = _settled(section.replace(loss=spec.training.loss), freeze, rows, network)
    needed = memory_to_train(network, settings, rows, spec.ensemble)
    machine.require_memory(needed, "training this net", "Make the net or the batch size smaller.")
    return settings


def _for_fine_tuning(section: Training, rows: int) -> Training:
    """A pretrained net's steps are dear, and it needs few: 3 to 10 epochs of small batches."""
    batch_size = section.batch_size or 32
    epochs = min(max(math.ceil(_FINE_TUNING_STEPS * batch_size / rows), 3), 10)
    # The new layers have few steps to learn in, and the backbone's multiplier slows it alone.
    rate = section.learning_rate or section.optimizer.relative_rate * _FINE_TUNING_RATE
    return section.replace(
        batch_size=batch_size, epochs=section.epochs or epochs, learning_rate=rate
    )


def _settled(section: Training, freeze: Sequence[str], rows: int, network: Network) -> Settings:
    """With what the section leaves out chosen from the data and the net."""
    batch_size = section.batch_size or (
        32 if rows < 2000 else 64 if rows < 10_000 else 128 if rows < 40_000 else 256
    )
    epochs = section.epochs or _epochs(math.ceil(rows / batch_size))
    rate = section.learning_rate or section.optimizer.relative_rate * _adam_rate(network)
    patience = section.patience or max(epochs // 3, 10)
    return Settings(section, epochs, batch_size, rate, patience, list(freeze))


def _epochs(steps_per_epoch: int) -> int:
    fewest = min(_USUAL_EPOCHS, math.ceil(_MOST_STEPS / steps_per_epoch))
    return min(max(math.ceil(_USUAL_STEPS / steps_per_epoch), fewest), _MOST_EPOCHS)


def _adam_rate(network: Network) -> float:
    """Adam moves every weight about as far, so a unit with more inputs needs a lower rate."""
    widest = max(
        math.prod(slot.tensor.shape[1:]) if not isinstance(slot.node.layer, Embedding) else 1
        for slot in network.slots.values()
        if slot.is_trained
    )
    return round(min(max(0.08 / math.sqrt(widest), 0.001), 0.01), 4)


def memory_to_train(network: Network, settings: Settings, rows: int, members: int) -> int:
    """In bytes."""
    # The start, the values, the best values, the gradient the moments and any average.
    copies = 4 + settings.section.optimizer.moments + (settings.section.averaging > 0)
    # A frozen backbone runs first, a few rows at a time.
    trained = common_backbone([network], network.is_fixed).rest_of(network)
    batch = 2 * min(settings.batch_size, rows) * trained.values_per_example
    frozen = network.parameters - network.trainable_parameters
    return 4 * (frozen + members * (copies * network.trainable_parameters + batch))
