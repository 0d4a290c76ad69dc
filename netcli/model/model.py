"""The model itself."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from netcli.arrays import Array
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError
from netcli.features import Decoder, Encoder
from netcli.features.plain import Plain
from netcli.layers.embedding import readers_of
from netcli.notices import notify
from netcli.spec.sections import Spec


class Layout(NamedTuple):
    """The training file's columns, in order. Without a header they are named 1, 2, ..."""

    columns: list[str]
    has_header: bool


@dataclass(eq=False, repr=False)
class Model:
    """A net that can run. `spec` is resolved: it spells out every size, label and default."""

    spec: Spec
    network: Network
    # The tensors of each member of the ensemble, or of the one net.
    members: list[Tensors]
    origin: Literal["initialized", "imported", "trained"] = "initialized"
    # The tensors that are still as they were drawn, or that still await data to be fitted.
    unlearned: list[str] = field(default_factory=list)
    layout: Layout | None = None
    # How the latest training went, as plain data.
    training: dict[str, Any] | None = None

    @property
    def encoders(self) -> list[Encoder]:
        encoders = []
        for position, input in enumerate(self.spec.inputs):
            plain = Plain()
            counts = [layer.count or 0 for layer in readers_of(self.spec.route_of(position))]
            plain.index_limit = min(counts, default=None)
            encoders.append(input.encoder or plain)
        return encoders

    @property
    def decoder(self) -> Decoder:
        return self.spec.output.decoder or Decoder()

    @property
    def last_layer(self) -> str | None:
        """The type of the layer that gives the output."""
        last = self.network.last_layer(0)
        return last.type if last else None

    def note_if_random(self) -> None:
        if self.unlearned:
            notify("this model's weights are still random. Train it with netcli train.")

    @property
    def tensors(self) -> dict[str, Array]:
        """Every tensor, by its name in the model file."""
        if len(self.members) == 1:
            return self.members[0]
        return {
            f"member.{index}.{name}": values
            for index, member in enumerate(self.members)
            for name, values in member.items()
        }

    def require_labels(self) -> None:
        """Refuse to answer while an encoder has no labels or vocabulary to look cells up in."""
        for encoder in self.encoders:
            if encoder.reads in ("label", "text") and not encoder.is_fitted:
                message = (
                    f"the {encoder.type} encoder has no {encoder.unstated()} yet. Train it first."
                )
                raise NetcliError(message, encoder.place())


def member_of(name: str) -> tuple[int, str] | None:
    """The member and the rest of a name such as `member.2.head.weight`."""
    match = re.fullmatch(r"member\.([0-9]{1,9})\.(.+)", name, re.DOTALL)
    return (int(match[1]), match[2]) if match else None


def split_members(tensors: Tensors) -> list[Tensors]:
    """The reverse of `Model.tensors`."""
    members: dict[int, Tensors] = {}
    for name, values in tensors.items():
        if (parts := member_of(name)) is None:
            return [tensors]
        members.setdefault(parts[0], {})[parts[1]] = values
    return [members[index] for index in sorted(members)] or [tensors]
