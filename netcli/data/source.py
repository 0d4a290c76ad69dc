"""What every reader gives: a source of rows, read in batches and converted on request.

Columns are addressed by their position from 0. A cell holds one value or an array, which text
may spell as a list.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netcli.errors import Place

# The shape of one cell: () for a single value, with None for a length that differs between rows.
CellShape = tuple[int | None, ...]
ImageFile = Path | bytes
DateOrder = Literal["day_first", "month_first"]


class ReadOptions(NamedTuple):
    """The user's overrides for a text table or a workbook. None means: find it from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    quote: str | None = None
    header_rows: int | None = None
    totals: bool | None = None
    sheet: str | None = None
    day_first: bool | None = None


class ExpectedColumn(NamedTuple):
    """What a spec or model knows of one column. `name` is None for a column known by position."""

    name: str | None = None
    kind: Literal["number", "label", "text", "date", "unknown"] = "unknown"
    labels: Sequence[str] = ()


class Expected(NamedTuple):
    """What the caller is looking for, as evidence of whether a first row is a header.

    `columns` are those that it will ask for, in no order. `layouts` are the whole rows that a
    file with no header may have, told apart by their widths. `optional` names a trained model's
    inputs, which records may leave out. `ranks` has, by `name_key`, how many levels of list one
    cell of each input column may hold, and under "" that of any other column that may be read.
    `is_one_text` says that the only input is one column of text. `takes_weights` asks for any
    weights that the file declares for its rows, as a last column.
    """

    columns: Sequence[ExpectedColumn] = ()
    layouts: Sequence[Sequence[ExpectedColumn]] = ()
    optional: Sequence[str] = ()
    ranks: Mapping[str, int] = MappingProxyType({})
    is_one_text: bool = False
    takes_weights: bool = False


class Categories(NamedTuple):
    """A column of text as each row's index into `names`."""

    codes: NDArray[np.integer[Any]]
    names: Sequence[str]


class LabelGrid(NamedTuple):
    """Several columns of labels, as each cell's index into `names`, which may repeat."""

    codes: NDArray[np.intp]  # [rows, columns]
    names: Sequence[str]
    owners: Sequence[int]  # For each name, which of the columns has it.


class Lists(NamedTuple):
    """A column of lists of text, end to end: row i has the items from `offsets[i]` to the next."""

    items: Categories
    offsets: NDArray[np.intp]
    is_blank: NDArray[np.bool_]  # An empty cell, as opposed to an empty list.

    def item_rows(self) -> NDArray[np.intp]:
        """The row that each item is in."""
        return np.arange(len(self.is_blank)).repeat(np.diff(self.offsets))


class Dates(NamedTuple):
    """Seconds since 1970 (NaN where missing), and the order of day and month that was used.

    `order` is None where the spelling needs none, as with ISO dates and month names.
    """

    seconds: NDArray[np.float64]
    order: DateOrder | None


class Batch(ABC):
    """Consecutive rows of a source. A cell that cannot be converted is an error with its place."""

    rows: int

    @abstractmethod
    def numbers(self, columns: Sequence[int]) -> NDArray[Any]:
        """[rows, values] in any real dtype, with NaN for missing and never an infinity.

        Array cells are flattened in row-major order. The result may be a read-only view.
        """

    @abstractmethod
    def numbers_at(self, rows: NDArray[np.intp], column: int) -> NDArray[Any]:
        """Of one column, as if it had no other rows: those have no say in how it is written."""

    @abstractmethod
    def labels(self, column: int) -> Categories:
        """Distinct labels in canonical spelling. An empty cell has the name ""."""

    def label_grid(self, columns: Sequence[int]) -> LabelGrid:
        """The `labels` of all these columns."""
        codes = np.empty((len(columns), self.rows), np.intp)
        names: list[str] = []
        owners: list[int] = []
        for at, column in enumerate(map(self.labels, columns)):
            codes[at] = column.codes + len(names)
            names += column.names
            owners += [at] * len(column.names)
        return LabelGrid(codes.T, names, owners)

    @abstractmethod
    def are_parsed(self, column: int) -> NDArray[np.bool_]:
        """Which cells are numbers or NaN, and so no longer show how a file spelled them."""

    @abstractmethod
    def texts(self, column: int) -> list[str]:
        """Each cell's text. It keeps its outer spaces, unless they are a table's padding."""

    @abstractmethod
    def lists(self, column: int, separator: str | None) -> Lists:
        """Each cell's items, stripped, with "" for a null one.

        A cell is a flat list, text that spells one, or text with `separator` between the items.
        """

    @abstractmethod
    def images(self, column: int) -> Iterator[ImageFile | None]:
        """Each cell as the file that it names, the bytes of one, or None if it is empty."""

    @abstractmethod
    def arrays(self, column: int) -> list[NDArray[Any]]:
        """Each cell as an array of its own shape, with NaN for missing."""

    @abstractmethod
    def dates(self, column: int, format: str | None, usual: DateOrder | None) -> Dates:
        """Read by the strptime `format` if given, else as the whole column settles it.

        `usual` is the order for a column that does not settle its own.
        """

    @abstractmethod
    def verbatim(self, column: int) -> Any:
        """The cells unchanged, in a form that only the writers need understand."""

    @abstractmethod
    def take(self, rows: NDArray[np.intp]) -> "Batch":
        """These rows alone. They keep their places."""

    @abstractmethod
    def place(self, row: int) -> Place | str:
        """Where a row is: `sales.csv:1042`, or `x.npy: row 7`."""


class Source(ABC):
    """A file, a folder, a stream or values in memory, seen as a table."""

    name: str  # For messages.
    names: Sequence[str] | None  # The header, stripped; None where there is none.
    cell_shapes: Sequence[CellShape]  # One for each column.
    is_array: bool = False  # An NPY file or an array in memory, as opposed to a table.
    is_data_frame: bool = False  # Or made of its columns, whose reader may have parsed labels.
    rereadable: bool = True  # Whether `batches` may be called again, as it may not on a pipe.
    # By position: categorical columns, and those that the format declares to be quantities.
    declared_types: Mapping[int, Literal["number", "class"]] = MappingProxyType({})
    options: ReadOptions = ReadOptions()  # Those for cells hold for text in any format.

    @property
    def width(self) -> int:
        return len(self.cell_shapes)

    def column_name(self, column: int) -> str:
        """The header's name, or the position counted from 1."""
        return str(column + 1) if self.names is None else self.names[column]

    def embeds_images(self, column: int) -> bool:
        """Whether the cells hold the bytes of image files."""
        return False

    def decimal_mark(self, column: int) -> str | None:
        """The mark that this column's numbers have been read with, if they needed one."""
        return None

    def expect_use(self, columns: Iterable[int]) -> None:
        """These columns will be read in some pass, so they may show an open column's mark."""
        return

    def presume_decimal_marks(self, marks: Mapping[int, str]) -> None:
        """Read these columns with these marks, unless a column's own cells rule its mark out.

        From now on a cell is refused if its value would depend on other rows.
        """
        return

    @abstractmethod
    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        """Every row in order, in batches of bounded size. Only `columns` need be readable."""

    @abstractmethod
    def fraction_read(self) -> float | None:
        """How far the latest call of `batches` has got, from 0 to 1, where that can be known."""
