"""Making a spec's tensors from a repository's, and accounting for every one of those."""

import re
from collections.abc import Mapping

import numpy as np

from netcli.arrays import Array, Sizes, describe
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, listed, quoted
from netcli.model.foreign_weights import as_float32, read_safetensors
from netcli.pretrained.repository import THROUGH_ONNX, Repository
from netcli.pretrained.template import Computed, Template
from netcli.spec.sections import PUBLISHED_WEIGHTS

_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def published_tensors(
    repository: Repository, template: Template, shapes: Mapping[str, Sizes]
) -> Tensors:
    """Make the tensors of these names and shapes. A published one that is left over is an error."""
    published, place = _read_all(repository, template), str(repository)
    rules = {name: _rule_for(name, template) for name in shapes}
    used = dict.fromkeys(source for rule in rules.values() for source in rule.sources)
    if missing := [name for name in used if name not in published]:
        raise NetcliError(
            f"the weights lack {listed(missing, 3)}, which config.json calls for. Check that the "
            "two belong together.",
            place,
        )
    left = (name for name in published if name not in used)
    if unknown := [x for x in left if not any(re.fullmatch(known, x) for known in template.unused)]:
        raise NetcliError(
            f"the weights hold {listed(unknown, 3)}, for which config.json has no place, so the "
            f"predictions could be wrong. {THROUGH_ONNX}",
            place,
        )
    tensors = {}
    for name, (function, sources) in rules.items():
        parts = [as_float32(published[source], source, place) for source in sources]
        try:
            tensors[name] = function(*parts)
        except (ValueError, IndexError):  # Their shapes do not fit together.
            tensors[name] = np.empty(0)
        if tensors[name].shape != shapes[name]:
            raise NetcliError(
                f"tensor {quoted(sources[0])} is {describe(parts[0].shape)}, which does not make "
                f"the {describe(shapes[name])} that config.json calls for. Check that the two "
                "belong together.",
                place,
            )
    return tensors


def _rule_for(name: str, template: Template) -> Computed:
    """Find the rule that makes this tensor, with the groups of its pattern filled in."""
    for pattern, rule in template.tensors.items():
        if match := re.fullmatch(pattern, name):
            if not isinstance(rule, Computed):
                rule = Computed(_concatenated, [rule] if isinstance(rule, str) else rule)
            return rule._replace(sources=list(map(match.expand, rule.sources)))
    return Computed(_concatenated, [name])


def _concatenated(*parts: Array) -> Array:
    return np.concatenate(parts) if parts[1:] else parts[0]


def _read_all(repository: Repository, template: Template) -> Tensors:
    """Read every shard's tensors, under their current names and without the family's prefix."""
    folders = ["", *(f"{folder}/" for folder in template.subfolders)]
    files = {file: folder for folder in folders for file in _weight_files(repository, folder)}
    tensors: Tensors = {}
    for folder, path in zip(files.values(), repository.paths(*files), strict=True):
        for name, values in read_safetensors(path).items():
            name = folder + name.removeprefix(template.prefix)
            for old, new in _OLD_NAMES.items():
                name = name.replace(old, new)
            if tensors.setdefault(name, values) is not values:
                message = f"the weights hold {quoted(name)} twice. Save the model again."
                raise NetcliError(message, str(repository))
    return tensors


def _weight_files(repository: Repository, folder: str) -> list[str]:
    """Name a folder's safetensors file, or its shards."""
    if repository.has(whole := folder + PUBLISHED_WEIGHTS):
        return [whole]
    if repository.has(index := f"{whole}.index.json"):
        shards = repository.config(index).section("weight_map").values.values()
        return sorted({f"{folder}{shard}" for shard in shards})
    raise NetcliError(
        f"there is no {quoted(whole)}, and pickles such as pytorch_model.bin are never opened. "
        "If you trust it, load the model in its own library, and save it as safetensors.",
        str(repository),
    )
