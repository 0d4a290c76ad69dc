"""Convert a column of text: in bulk by Arrow, and cell by cell only where that fails."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from netcli.data import arrow
from netcli.data.cells import Categories, CellError, CellShape, first_row
from netcli.data.columns import Column, ObjectColumn
from netcli.data.names import canonical_label
from netcli.data.numerals import MISSING, is_missing
from netcli.data.parse_format import ParseFormat

_SWAP_SEPARATORS = bytes.maketrans(b",.", b".,")


class TextStyle(NamedTuple):
    """The conventions of a text table that affect the text of its cells."""

    commas_in_labels: bool  # Whether the label 1,5 is the label 1.5.
    is_padded: bool  # Whether spaces around cells are layout, and no part of a text.
    has_space_labels: bool  # Whether a cell of spaces is a label, and not a missing value.


class TextColumn(Column):
    """A column of raw text cells, held in an Arrow string array."""

    def __init__(self, cells: pa.Array, shape: CellShape, style: TextStyle) -> None:
        super().__init__(cells, shape)
        self._style = style

    def numbers(self, format: ParseFormat) -> NDArray[Any]:
        """Cast plain numbers in bulk, and otherwise parse each distinct text once."""
        if not self.shape and (values := cast_columns(self._cells, [format])) is not None:
            return values
        strings = self.strings()
        if not self.shape and format.decimal is None:
            format.choose_decimal(strings.names)
            if format.decimal and (values := cast_columns(self._cells, [format])) is not None:
                return values
        try:
            return ObjectColumn(strings.names, self.shape).numbers(format).take(strings.codes, 0)
        except CellError as error:
            error.row = first_row(strings, error.row)
            raise

    def arrays(self, format: ParseFormat) -> list[NDArray[Any]]:
        return ObjectColumn(self._cells.to_pylist(), self.shape).arrays(format)

    def strings(self) -> Categories:
        return arrow.factorize(
            pc.utf8_trim_whitespace(self._cells) if self._style.is_padded else self._cells
        )

    def _label(self, text: str) -> str:
        if self._style.commas_in_labels and re.fullmatch(r"\s*-?\d+,\d+\s*", text):
            text = text.replace(",", ".")
        return canonical_label(text if self._style.has_space_labels else text.strip())

    def _bulk_seconds(self, pattern: str | None) -> NDArray[np.float64] | None:
        if pattern is None:
            for zone in (None, "UTC"):  # Arrow wants an offset in every cell, or in none.
                microseconds = _cast_with_missing(self._cells, pa.timestamp("us", zone), np.int64)
                if microseconds is not None:
                    return microseconds / 1e6
        return None

    def python_values(self) -> list[Any]:
        return list(self._cells.to_pylist())

    def take(self, rows: NDArray[np.intp] | slice) -> Column:
        return TextColumn(arrow.take(self._cells, rows), self.shape, self._style)


def cast_columns(cells: pa.Array, formats: Sequence[ParseFormat]) -> NDArray[np.float64] | None:
    """Cast concatenated columns to [rows, columns], or return None if a cell needs parsing."""
    data, rows = arrow.text_bytes(cells), len(cells) // len(formats)
    decimals = "".join(decimal for decimal in ".," if ord(decimal) in data)
    if len(decimals) > 1 or not rows:
        return None
    first = cells[0].as_py()
    if first[:1].isalpha() and not is_missing(first):  # Arrow is slow to refuse a column of words.
        return None
    starts = arrow.text_offsets(cells)[::rows].tolist()
    unproven = {
        index: decimals
        if data.find(decimals.encode(), starts[index], starts[index + 1]) >= 0
        else ""
        for index, format in enumerate(formats)
        if decimals not in format.bulk_decimals
    }
    if not all(formats[index].allows_bulk(decimal) for index, decimal in unproven.items()):
        return None
    values = cast_numbers(cells, decimals)
    if values is None or np.isinf(values).any():
        return None
    values = values.reshape(len(formats), rows)
    for index in np.array(list(unproven), np.intp)[(abs(values[list(unproven)]) > 0).any(axis=1)]:
        formats[index].record_bulk(unproven[index])
    return values.T


def cast_numbers(cells: pa.Array, decimal: str) -> NDArray[np.float64] | None:
    """Cast cells that are all missing or numbers without thousands separators, or return None."""
    if decimal == ",":
        cells = arrow.from_offsets(
            arrow.text_offsets(cells), arrow.text_bytes(cells).translate(_SWAP_SEPARATORS)
        )
    return _cast_with_missing(cells, pa.float64(), np.float64)


def _cast_with_missing(
    cells: pa.Array, target: pa.DataType, dtype: type
) -> NDArray[np.float64] | None:
    """Cast with NaN for missing values, or return None if some other cell does not cast."""
    if (values := _cast(cells, target, dtype)) is not None:
        return values
    cells = pc.utf8_trim_whitespace(cells)
    is_present = ~arrow.is_among(cells, MISSING)
    if is_present.all():
        return _cast(cells, target, dtype)
    present = _cast(arrow.take(cells, np.flatnonzero(is_present)), target, dtype)
    if present is None:
        return None
    values = np.full(len(cells), np.nan)
    values[is_present] = present
    return values


def _cast(cells: pa.Array, target: pa.DataType, dtype: type) -> NDArray[np.float64] | None:
    """Cast by Arrow, or return None if any cell does not cast."""
    try:
        # Arrow builds a message for every cell that fails, so a few are tried before all are.
        if len(cells) > 4096:
            pc.cast(arrow.take(cells, np.arange(0, len(cells), len(cells) // 128)), target)
        return arrow.values(pc.cast(cells, target), dtype).astype(np.float64, copy=False)
    except pa.ArrowInvalid:
        return None
