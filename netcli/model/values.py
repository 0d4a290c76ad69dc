"""Distinguishing one example from a batch, in arrays and in values given as JSON or as text."""

import json
import re
from typing import Any

import numpy as np

from netcli.arrays import Sizes, is_varying
from netcli.data.formats.json import parse_json, table_in
from netcli.data.memory import ArraySource, from_array, from_columns, from_records
from netcli.data.source import Source
from netcli.errors import NetcliError, quoted
from netcli.features.images import Image
from netcli.model.headerless import expected_columns, reads_pair
from netcli.model.model import Model

_NAME = "--value"
JSON_START = re.compile(r'\s*(?:\{|\[\s*["\[{])')  # Free text rarely starts like this.


def as_batch(model: Model, source: Source) -> Source:
    """Turn an array of exactly one example's shape into a batch of one."""
    if (
        isinstance(source, ArraySource)
        and source.is_array
        and _is_one_example(model, source.array.shape)
    ):
        return from_array(source.array[:][None], source.name)
    return source


def _is_one_example(model: Model, shape: Sizes) -> bool:
    """Whether an array of this shape is a single example for the model."""
    encoder, sizes = model.features[0].encoder, model.features[0].sizes
    columns = len(set(model.signature.input_names))
    if columns > 1 and shape == (columns,):
        return True
    if len(model.features) > 1:
        return False
    if isinstance(encoder, Image):
        image = shape[-2:] if encoder.channels_first else shape[:2]
        if len(shape) == 3:  # Or else it is a stack of gray images.
            channels = shape[0 if encoder.channels_first else 2]
            is_colored = encoder.color == "rgb" and channels in (3, 4) and shape[1:] != sizes[1:]
            return is_colored or (image == sizes[1:] and channels <= 4)
        return shape == sizes[1:]
    if encoder.reads != "number" or not sizes:
        return False
    return len(shape) == len(sizes) and shape[is_varying(sizes) :] == sizes[is_varying(sizes) :]


def parse_value(model: Model, text: str, name: str = _NAME, *, is_json: bool = False) -> Any:
    """Parse JSON, or else keep the text if the input is a label, a text, a date or a path.

    `is_json` says that it was declared to be JSON, and so can be nothing else.
    """
    takes_text = model.features[0].encoder.reads != "number"
    try:
        value = parse_json(text)
    except (ValueError, RecursionError) as error:
        is_refused_json = not isinstance(error, json.JSONDecodeError) and '"' in text
        if takes_text and not (is_json or is_refused_json or JSON_START.match(text)):
            return text
        example = '"some text"' if takes_text else "[0.5, 0.8]"
        message = f"{quoted(text)} is not JSON ({error}). Write it like '{example}'."
        raise NetcliError(message, name) from None
    # Bare `1.10` or `true` is the text as typed, not what JSON makes of it.
    return text if takes_text and not isinstance(value, str | list | dict) else value


def shape_of_value(text: str) -> Sizes | None:
    """Return the shape of a JSON array of numbers, for a spec that does not state its input's."""
    try:
        shape = np.array(json.loads(text), float).shape
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return None if 0 in shape else shape


def source_of_value(model: Model, value: Any, name: str = _NAME) -> tuple[Source, bool]:
    """Make a source of a value parsed from JSON, and say whether it is a batch."""
    if value == [] and not _holds_arrays(model) and (names := model.signature.input_names):
        return from_columns({column: [] for column in names}, name), True
    expected = expected_columns(model.signature)
    if isinstance(value, dict) and (table := table_in(value, expected, name)):
        return table, True
    depth, innermost = 0, value
    while isinstance(innermost, list):
        depth += 1
        innermost = next((x for x in innermost if x != []), innermost[0]) if innermost else None
    if isinstance(innermost, dict):
        rows = value if depth else [value]
        if not all(isinstance(row, dict) for row in rows):
            raise NetcliError("a batch of objects must hold nothing else.", name)
        return from_records(rows, name, expected.optional), depth > 0
    levels = _depth_of_example(model, value, depth, innermost)
    if depth > levels + 1:
        message = (
            f"its lists are {depth} deep, but an example's are {levels}, and a batch's one more."
        )
        raise NetcliError(message, name)
    is_batch = depth > levels
    rows = value if is_batch else [value]
    by_position = len(model.features) > 1 or model.features[0].encoder.reads in ("label", "date")
    if (
        (by_position or model.signature.layout or reads_pair(model.signature))
        and depth - is_batch == 1
        and not _holds_arrays(model)
    ):
        if not all(isinstance(row, list) and len(row) == len(rows[0]) > 0 for row in rows):
            raise NetcliError("every row must be a list of the same length.", name)
        columns = {str(number): column for number, column in enumerate(zip(*rows, strict=True), 1)}
        return from_columns(columns, name, named=False), is_batch
    return from_columns({"1": rows}, name, named=False), is_batch


def _holds_arrays(model: Model) -> bool:
    """Whether the input is one column, whose cells may then be arrays. Several may read it."""
    first, *others = model.features
    if not others:
        return len(first.columns) <= 1 and not reads_pair(model.signature)
    return len(first.columns) == 1 and all(
        (other.columns, other.encoder.reads) == (first.columns, first.encoder.reads)
        for other in others
    )


def _depth_of_example(model: Model, value: Any, depth: int, innermost: Any) -> int:
    """Count the levels of nested list that one example has, before it is encoded."""
    encoder, sizes = model.features[0].encoder, model.features[0].sizes
    if not _holds_arrays(model):
        return max(len(sizes), 1) if len(model.features) == 1 and encoder.reads == "number" else 1
    if getattr(encoder, "splitting", None) and depth == 1:  # A list of words, or of texts.
        return int(not any(isinstance(item, str) and len(item.split()) > 1 for item in value))
    if encoder.takes_lists:
        return min(depth, 1)
    if isinstance(encoder, Image) and not isinstance(innermost, str):
        is_color = depth > 2 and len(value if encoder.channels_first else value[0][0]) <= 4
        is_stack = depth == 3 and (len(value[0]), len(value[0][0])) == sizes[1:]
        return 3 if depth > 3 or (is_color and not is_stack) else 2
    if encoder.reads != "number" or (sizes == (1,) and depth == 1 and len(value) > 1):
        return 0
    return len(sizes)
