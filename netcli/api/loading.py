"""Loading specs, models and data, from paths or from memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from netcli.arrays import Array, Sizes, as_written
from netcli.data.formats import DATA_SUFFIXES, format_suffix, refuse_foreign_model
from netcli.data.names import INSTANCE_WEIGHT
from netcli.data.objects import open_object
from netcli.data.opening import open_source
from netcli.data.source import Expected, ExpectedColumn, ReadOptions, Source
from netcli.engine.solver import UnknownShapeError
from netcli.errors import NetcliError, listed, quoted
from netcli.model.file import load_model
from netcli.model.headerless import expected_columns, expected_targets
from netcli.model.model import Model
from netcli.model.signature import Signature
from netcli.model.tensor_files import is_safetensors
from netcli.spec.sections import Spec

if TYPE_CHECKING:
    from netcli.training.dataset import Data

FilePath = str | os.PathLike[str]
# A spec or a model: loaded, in a file, or as the mapping that a spec file would hold.
Net = Spec | Model | FilePath | Mapping[str, Any]
# A path, an array, columns by name (a data frame will do), or a list of rows.
Table: TypeAlias = Any

AUTO_DETECT = ReadOptions()


class NamedTable(NamedTuple):
    """An in-memory table, with the name and the row numbers that messages should use for it."""

    table: Table
    name: str
    original_rows: Array | None = None  # Each row's index in the caller's table, if reordered.


def load(net: Net, *, mmap: bool = False) -> Spec | Model:
    """Load the model or the spec that a file holds, or the spec that a mapping describes.

    `mmap` maps a large model's file into memory. That is quicker, but nothing may then write into
    the file while the model is in use.
    """
    loaded = _read_net(net, mmap)
    if isinstance(loaded, Model) or not any(input.pretrained for input in loaded.inputs):
        return loaded
    from netcli.pretrained.backbones import with_backbones

    return with_backbones(loaded)


def is_short_name(net: Net) -> bool:
    """Tell whether this names a net of the catalogue. A file of the same name takes precedence."""
    if not isinstance(net, str | os.PathLike) or Path(net).is_file():
        return False
    from netcli.pretrained.sources import catalogue

    return os.fspath(net) in catalogue()


def _read_net(net: Net, may_map: bool) -> Spec | Model:
    """Read a model or a spec, without adding the layers of its pretrained backbones."""
    if isinstance(net, Spec | Model):
        return net
    if not isinstance(net, str | os.PathLike | Mapping):
        raise NetcliError(f"the spec or the model comes first, and this is a {type(net).__name__}.")
    if is_short_name(net):
        raise NetcliError(f"{net} is a pretrained net. Make a model of it with: netcli init {net}")
    if not isinstance(net, Mapping):
        path = Path(net)
        if not path.exists():
            raise NetcliError("there is no such file. Check its name and folder.", str(path))
        if is_safetensors(path) or path.suffix.lower() == ".safetensors":
            return load_model(path, may_map=may_map)
        if format_suffix(path.name) in DATA_SUFFIXES:
            raise NetcliError("this is data, but the spec or the model comes first.", str(path))
        if path.is_file():  # A pipe can be read only once.
            refuse_foreign_model(path)
    from netcli.spec.reading import read_spec, spec_from_data

    return spec_from_data(net) if isinstance(net, Mapping) else read_spec(Path(net))


def load_for_inference(net: Net, shape: Sizes | None = None) -> Model:
    """Load a model for inference. A spec will do if it gives all of its weights.

    `shape` is the input shape of the data, which is used if the spec does not determine one.
    """
    loaded = load(net)
    if isinstance(loaded, Model):
        return loaded
    from netcli.training.initialize import initial_model

    place, fix = loaded.place(), "Make a model of it first, with netcli train or netcli init."
    if not loaded.gives_weights():
        raise NetcliError(f"this spec does not give its weights. {fix}", place and place.file)
    try:
        model = initial_model(loaded)
    except UnknownShapeError:
        if shape is None or len(loaded.inputs) > 1 or loaded.inputs[0].encoder:
            raise
        input = loaded.inputs[0].replace(shape=as_written(shape))
        model = initial_model(loaded.with_parts([input], loaded.outputs))
    if model.unlearned:
        message = f"this spec does not give {listed(model.unlearned)}. {fix}"
        raise NetcliError(message, place and place.file)
    return model


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Validate training settings against the spec's schema, dropping those that are None."""
    given = {key: value for key, value in settings.items() if value is not None}
    if not given:
        return given
    from netcli.spec.reading import spec_from_data

    section = spec_from_data({"layers": [], "training": given}, "settings").training
    return {key: getattr(section, key) for key in given}


def open_data(
    signature: Signature,
    data: Table,
    targets: Table | None,
    read: ReadOptions,
    row_weights: str | None = None,
) -> "Data":
    """Open the data for a net with this signature, and any separate table of targets."""
    from netcli.training.dataset import Data  # Too slow to load for `run`.

    expected = expected_columns(signature)
    if INSTANCE_WEIGHT in (row_weights, *signature.reserved):
        expected = expected._replace(columns=[*expected.columns, ExpectedColumn(INSTANCE_WEIGHT)])
    source = open_table(data, read, expected, rereadable=True)
    if targets is None:
        return Data(source)
    return Data(source, open_targets(targets, source, read, expected_targets(signature)))


def open_table(
    table: Table, read: ReadOptions, expected: Expected, *, rereadable: bool, name: str = "data"
) -> Source:
    """Open a file or an in-memory table. Messages call an in-memory table by `name`."""
    if isinstance(table, str | os.PathLike):
        return open_source(Path(table), read, expected, rereadable=rereadable)
    named = table if isinstance(table, NamedTable) else NamedTable(table, name)
    source = open_object(named.table, expected, named.name)
    source.options, source.original_rows = read, named.original_rows
    return source


def open_targets(targets: Table, data: Source, read: ReadOptions, expected: Expected) -> Source:
    """Open a separate table that holds a target for each row of `data`."""
    path = os.fspath(targets) if isinstance(targets, str | os.PathLike) else ""
    if path and path in (data.names or ()) and not Path(path).exists():
        message = f"there is no such file of targets. To predict the column {quoted(path)} of"
        raise NetcliError(f"{message} {data.name}, name it with --target.", path)
    return open_table(targets, read, expected, rereadable=True, name="targets")
