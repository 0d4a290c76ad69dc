"""The `class` encoder: one-hot or ordinal encoding of categorical columns."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np

from netcli.arrays import Array, Sizes, Values, offsets_of
from netcli.data.source import Categories, CellShape, LabelGrid
from netcli.errors import NetcliError, counted, listed
from netcli.features.base import Cells, ColumnNotices, Encoder, Indices
from netcli.features.labels import (
    MERGE_SPELLINGS,
    MISSING,
    UNSEEN,
    LabelFinder,
    build_vocabulary,
    count_unseen,
    label_counts,
    parsed,
    require_distinct,
    restored,
    spellings_of,
)
from netcli.options import Count, Labels, learned, option
from netcli.shapes import Origin, Shape

# Each column's label counts, and the positions of the columns that a data frame held as numbers.
_Counts = tuple[list[Counter[str]], list[int]]


class Class(Encoder, type="class"):
    """Labels, with a list of its own for each column. A missing or unseen label is unknown."""

    reads = "label"

    labels: Labels | dict[str, Labels] | None = option(
        "The labels of every column, or a list for each column by name. Learned when absent.",
        default=None,
    )
    as_: Literal["one_hot", "index"] | None = option(
        "one_hot gives a 0/1 value for each label, all 0 for unknown. index gives its position, "
        "with unknown last. Left out, index when an embedding follows.",
        default=None,
    )
    min_count: Count = option(
        "Learn only the labels that this many rows have. Rarer ones are unknown.", default=1
    )
    merge_spellings: bool = option(MERGE_SPELLINGS, default=False)

    columns: Sequence[str] = learned(default=("",))

    def check(self) -> None:
        for labels in self.labels.values() if isinstance(self.labels, dict) else [self.labels]:
            require_distinct(labels or [], self.place("labels"))

    def attached(self, columns: Sequence[str], feeds_embedding: bool) -> Self:
        """Bind a copy to these columns, and choose indices if an embedding follows."""
        by_column = self.labels if isinstance(self.labels, dict) else {}
        columns = columns or list(by_column) or [""]
        if feeds_embedding and self.as_ == "one_hot":
            raise NetcliError("an embedding reads indices. Remove `as: one_hot`.", self.place("as"))
        if by_column and set(by_column) != set(columns):
            raise NetcliError(
                f"labels are given for {listed(by_column)}, but the columns are "
                f"{listed(columns)}. Give a list for each column.",
                self.place("labels"),
            )
        form = self.as_ or ("index" if feeds_embedding else "one_hot")
        return self.replace(columns=columns, as_=form)

    def labels_of(self, column: str) -> list[str]:
        return self.labels.get(column, []) if isinstance(self.labels, dict) else self.labels or []

    def vocabularies(self) -> list[list[str]]:
        return [self.labels_of(column) for column in self.columns]

    @property
    def is_fitted(self) -> bool:
        return self.labels is not None

    def unstated(self) -> str | None:
        return None if self.is_fitted else "`labels`"

    def partial_fit(
        self, cells: Cells, summary: _Counts | None, rows: int, sizes: Sizes | None
    ) -> _Counts:
        """Count each column's labels in a batch, with missing values under the empty label."""
        counts, numeric = summary or ([Counter() for _ in self.columns], range(len(self.columns)))
        for column_counts, column in zip(counts, cells.columns, strict=True):
            found = label_counts(cells.batch.labels(column))
            column_counts.update(found + Counter({"": cells.batch.rows - found.total()}))
        return counts, [
            index
            for index in numeric
            if cells.source.is_data_frame and cells.batch.are_parsed(cells.columns[index]).all()
        ]

    def finish(self, summary: _Counts) -> Self:
        """Keep the frequent labels, and how to recognise them in a data frame."""
        rules = self.min_count, self.merge_spellings, self.place("min_count")
        labels, spellings = {}, []
        for name, counts in zip(self.columns, summary[0], strict=True):
            present = {label: count for label, count in counts.items() if label}
            labels[name] = build_vocabulary(present, name, *rules)
            spellings.append(spellings_of(counts, labels[name]))
        state = {"spellings": spellings if any(spellings) else [], "numeric": summary[1]}
        return self.replace(
            labels=labels if len(labels) > 1 else labels[self.columns[0]],
            state={key: value for key, value in state.items() if value},
        )

    @cached_property
    def _finders(self) -> list[LabelFinder]:
        return [LabelFinder(labels) for labels in self.vocabularies()]

    def resemblance(self, cells: Cells) -> Array:
        if not self.is_fitted or self.min_count > 1:  # Most of its labels may be rare.
            return super().resemblance(cells)
        pairs = zip(self._finders, map(cells.batch.labels, cells.columns), strict=True)
        return np.array([finder.share_known(column) for finder, column in pairs])

    @cached_property
    def _starts(self) -> Array:
        """The offset of each column's one-hot values or embedding rows, and then their total."""
        extra = self.as_ == "index"
        return offsets_of([len(labels) + extra for labels in self.vocabularies()])

    def constrain_shapes(
        self, shape: Shape, cells: Sequence[CellShape] | None, origin: Origin
    ) -> None:
        if self.as_ == "index":
            shape.fix_count(len(self.columns), origin)
        elif self.is_fitted:
            count = int(self._starts[-1])
            claim = f"the class encoder has {counted(count, 'label')}"
            shape.fix_count(count, Origin(claim, self.place("labels")))

    def natural_shape(self, cells: Sequence[CellShape]) -> Sizes | None:
        return () if self.as_ == "index" and len(cells) == 1 else None

    def value_columns(self, sizes: Sizes) -> Array:
        widths = 1 if self.as_ == "index" else np.diff(self._starts)
        return np.arange(len(self.columns)).repeat(widths)

    def indices(self) -> Indices | None:
        if self.as_ != "index" or not self.is_fitted:
            return None
        starts = self._starts.tolist()
        claim = f"the class encoder needs {starts[-1]:,} rows, counting one for unknown labels"
        return Indices(starts[-1], [end - 1 for end in starts[1:]], Origin(claim, self.place()))

    def encode(self, cells: Cells, sizes: Sizes, notices: ColumnNotices) -> Values:
        """Encode labels as one-hot values or indices, and count the unknown ones."""
        rows, starts, finders = cells.batch.rows, self._starts, self._finders
        codes, names, owners = self._read(cells, notices)
        found = [finders[column].position(name) for column, name in zip(owners, names, strict=True)]
        positions = np.array(found, np.intp).take(codes)  # [rows, columns]
        places = positions + starts[:-1]
        if with_unknown := {
            column for column, position in zip(owners, found, strict=True) if position < 0
        }:
            for column in sorted(with_unknown):
                self._count_unknown(
                    cells.name(column),
                    Categories(codes[:, column], names),
                    positions[:, column],
                    notices,
                )
            places = np.where(positions < 0, starts[1:] - 1, places)
        if self.as_ == "index":
            return places.reshape(rows, *sizes)
        result = np.zeros((rows, starts[-1]), np.float32)
        result[np.arange(rows)[:, None], places] = positions >= 0 if with_unknown else 1
        return result.reshape(rows, *sizes)

    def _read(self, cells: Cells, notices: ColumnNotices) -> LabelGrid:
        """Read the labels so that a file and a data frame of it agree, whichever was trained on."""
        grid = cells.batch.label_grid(cells.columns)
        if numeric := self.state.get("numeric"):
            names = [
                parsed(name)
                if column in numeric and self._finders[column].position(name) < 0
                else name
                for column, name in zip(grid.columns, grid.names, strict=True)
            ]
            grid = grid._replace(names=names)
        spellings = self.state.get("spellings")
        return restored(grid, cells, spellings, notices) if spellings else grid

    def _count_unknown(
        self, name: str, column: Categories, positions: Array, notices: ColumnNotices
    ) -> None:
        unseen = Categories(column.codes[positions == UNSEEN], column.names)
        count_unseen(notices, name, unseen, self.min_count, "read as unknown")
        notices.count(
            name, int(np.count_nonzero(positions == MISSING)), "missing value", "read as unknown"
        )
