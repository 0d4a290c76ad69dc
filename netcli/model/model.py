"""The model itself."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

from netcli.arrays import Array, as_written
from netcli.engine.network import Network, Node
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, counted
from netcli.features.feature import Feature
from netcli.heads import Head
from netcli.model.blends import Blend, WeightedNet
from netcli.model.members import make_read_only, named_by_member, shared_names
from netcli.model.predict import Predictor
from netcli.model.record import TrainingRecord
from netcli.model.signature import Signature
from netcli.notices import notify
from netcli.spec.sections import Spec


class Part(NamedTuple):
    """The members of a model that have one net: how many, and the weight of each in its blend."""

    spec: Spec
    network: Network
    size: int
    weight: float


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A net that can run. It never changes: training gives a new one."""

    spec: Spec  # A spec of this net that spells out every size, label and default.
    signature: Signature
    network: Network
    # The tensors of each member of the ensemble, or of the one net. They may share arrays.
    members: Sequence[Tensors]
    origin: Literal["initialized", "imported", "trained"] = "initialized"
    # The tensors that are still as they were drawn, or that still await data to be fitted.
    unlearned: Sequence[str] = ()
    training: TrainingRecord | None = None  # Of the latest run.
    # Where the members' nets differ, those nets in their order. `spec` and `network` are the first.
    several_nets: Sequence[Part] = ()

    @property
    def parts(self) -> Sequence[Part]:
        return self.several_nets or [Part(self.spec, self.network, self.spec.ensemble, 1.0)]

    @property
    def blends(self) -> list[Blend]:
        """One for each of the spec's `ensemble`. The members are dealt to them in turn."""
        parts = (part for part in self.parts for _ in range(part.size))
        pairs = zip(parts, self.members, strict=True)
        members = [WeightedNet(part.network, tensors, part.weight) for part, tensors in pairs]
        return [members[first :: self.spec.ensemble] for first in range(self.spec.ensemble)]

    @property
    def record(self) -> TrainingRecord:
        """The training record of a model that is known to have been trained."""
        assert self.training is not None
        return self.training

    @property
    def features(self) -> Sequence[Feature]:
        return self.signature.features

    @property
    def heads(self) -> Sequence[Head]:
        return self.signature.heads

    @property
    def example_noun(self) -> str:
        return "window" if self.spec.series else "row"

    @property
    def tensors(self) -> dict[str, Array]:
        """Every tensor, by its name in the model file. They are read-only once it has answered."""
        named = named_by_member(self.members)
        return dict(named) if "predictor" in vars(self) else named

    @property
    def parameters(self) -> int:
        """Those of every member, with any that they share counted once."""
        shared = shared_names(self.members) if self.members else self.published_names(frozen=True)
        sizes = [
            (name, slot.size, part.size)
            for part in self.parts
            for name, slot in part.network.slots.items()
            if not slot.tensor.statistic
        ]
        once = {name: size for name, size, _ in sizes if name in shared}
        return sum(once.values()) + sum(n * size for name, size, n in sizes if name not in shared)

    def backbone_names(self, *, frozen: bool = False) -> list[str]:
        """The chains that are its pretrained nets, or the `frozen` ones."""
        return [
            f"{chain.name}.{net.type}"
            for input, chain in zip(self.spec.inputs, self.network.inputs, strict=True)
            if (net := input.pretrained_net) and (net.frozen or not frozen)
        ]

    def published_names(self, *, frozen: bool = False) -> set[str]:
        """The tensors of its pretrained nets, or of the `frozen` ones, which members will share."""
        prefixes = tuple(f"{name}." for name in self.backbone_names(frozen=frozen))
        return {name for name in self.network.slots if name.startswith(prefixes)}

    @cached_property
    def predictor(self) -> Predictor:
        """The one for its usual answers, which any number of threads may share."""
        make_read_only(self.members)  # It keeps them stacked, summed or transformed.
        return self.new_predictor()

    def new_predictor(self, layer: str | None = None, batch_size: int | None = None) -> Predictor:
        if not self.spec.series:
            return Predictor(self.signature, self.blends, layer, batch_size)
        from netcli.forecasting.predict import Forecaster

        return Forecaster(self.signature, self.blends, None, batch_size)

    def __repr__(self) -> str:
        members = counted(len(self.members), "member")
        return f"<Model, {self.origin}: {members}, {counted(self.parameters, 'parameter')}>"

    def __getstate__(self) -> dict[str, Any]:
        """Leave the predictor's buffers out of a pickle or a copy."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def has_new_head(self, position: int) -> bool:
        """Whether the last weight before this output is still to be learned from nothing."""
        last = self.network.last_weights()[position]
        return last is not None and last.name in self.unlearned

    def require_one_net(self, purpose: str, place: str | None = None) -> None:
        if len(self.parts) > 1:
            raise NetcliError(
                f"this model blends {len(self.parts)} different nets, so it cannot {purpose}. Run "
                "netcli tune again, or train the spec that netcli info --spec gives for it.",
                place,
            )

    def note_if_random(self) -> None:
        if self.unlearned:
            notify("this model's weights are still random. Train it with netcli train.")

    def summary(self) -> dict[str, Any]:
        """Its structure as plain data. The totals count every member, and each layer's one."""
        network, parts = self.network, self.parts
        inputs = [as_written(chain.input) for chain in network.inputs]
        outputs = [as_written(chain.output) for chain in network.heads]
        taught = [dict(head.calibration) for head in self.heads]
        return {
            "input_shape": inputs[0] if len(inputs) == 1 else inputs,
            "output_shape": outputs[0] if len(outputs) == 1 else outputs,
            "parameters": self.parameters,
            "trainable_parameters": sum(p.size * p.network.trainable_parameters for p in parts),
            "ensemble": sum(part.size for part in parts),
            "layers": _layers_of(network),
            "blend": [
                {"weight": weight, "members": size, "layers": _layers_of(net)}
                for _, net, size, weight in self.several_nets
            ],
            "calibration": taught[0] if len(taught) == 1 else taught,
            "training": self.training,
        }


def _layers_of(network: Network) -> list[dict[str, Any]]:
    return [_summary_of(node, network) for node in network.nodes()]


def _summary_of(node: Node, network: Network) -> dict[str, Any]:
    slots = network.slots_of(node)
    learned = [slot for slot in slots if not slot.tensor.statistic]
    return {
        "name": node.name,
        "type": node.layer.type,
        "output_shape": as_written(node.output),
        "parameters": sum(slot.size for slot in learned),
        "tensors": {slot.short_name: list(slot.tensor.shape) for slot in slots},
        "frozen": [slot.short_name for slot in learned if not slot.is_trained],
    }
