"""The catalogue of pretrained networks, which is read from the files in nets/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from netcli.errors import NetcliError, Place, listed, quoted, suggestion
from netcli.layers import Layer
from netcli.spec.sections import Spec

FOLDER = Path(__file__).with_name("nets")


class PublishedFile(NamedTuple):
    """The size in bytes and the checksum of a file to download."""

    size: int
    sha256: str


class TensorRule(NamedTuple):
    """A rule that makes the tensors that match `pattern` by stacking the published `sources`."""

    pattern: str
    sources: Sequence[str]  # They may refer to the pattern's groups.
    plus_first_row: str | None = None  # A published table whose first row is added.


@dataclass(frozen=True, kw_only=True)
class PublishedNet:
    """A catalogue entry: where a pretrained network's files are, and how they are used."""

    name: str
    description: str
    source: str  # A repository on the Hugging Face Hub.
    revision: str
    licence: str
    files: Mapping[str, PublishedFile]
    rules: Sequence[TensorRule]  # A tensor that none matches has its published name.
    lr_multiplier: float  # For fine-tuning.
    always_frozen: Sequence[str]  # The tensors of each layer that fine-tuning leaves frozen.
    labels: str | None = None  # The file that lists them.

    @property
    def size(self) -> int:
        """The total size of its files, in bytes."""
        return sum(file.size for file in self.files.values())

    def spec(self) -> Spec:
        """Return the spec of the whole network, with its class labels if it has any."""
        spec = _read_spec(FOLDER / f"{self.name}.yaml")
        if not self.labels or not (decoder := spec.outputs[0].decoder):
            return spec
        lines = (FOLDER / self.labels).read_text("utf-8").splitlines()
        decoder = decoder.replace(labels=[line for line in lines if not line.startswith("#")])
        return spec.replace(output=spec.outputs[0].replace(decoder=decoder))

    def backbone(self) -> list[Layer]:
        """Return its layers up to and including the one named `features`."""
        layers = self.spec().layers
        return layers[: [layer.name for layer in layers].index("features") + 1]


def published_nets() -> Mapping[str, PublishedNet]:
    """Return the catalogue's entries by name."""
    return _read_catalogue(FOLDER / "catalogue.yaml")


def published_net(name: str, place: Place | None = None) -> PublishedNet:
    """Look up a catalogue entry, or raise an error that suggests a near name."""
    nets = published_nets()
    if name not in nets:
        advice = suggestion(name, nets) or f" Choose from {listed(nets)}."
        raise NetcliError(f"unknown pretrained net {quoted(name)}.{advice}", place)
    return nets[name]


@cache
def _read_spec(path: Path) -> Spec:
    from netcli.spec.reading import read_spec

    return read_spec(path)


@cache
def _read_catalogue(path: Path) -> dict[str, PublishedNet]:
    """Read the entries, each of which takes its rules and fine-tuning settings from its family."""
    content = yaml.safe_load(path.read_text("utf-8"))

    def net(name: str, family: str, files: dict[str, Any], **facts: Any) -> PublishedNet:
        return PublishedNet(
            name=name,
            files={key: PublishedFile(**file) for key, file in files.items()},
            rules=[TensorRule(**rule) for rule in content["families"][family]["tensors"]],
            lr_multiplier=content["families"][family]["lr_multiplier"],
            always_frozen=content["families"][family].get("always_frozen", []),
            **facts,
        )

    return {name: net(name, **entry) for name, entry in content["nets"].items()}
