"""Counts what was odd in the data, for one closing notice per column."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from netcli.errors import counted, listed, quoted
from netcli.notices import are_notices_refused, notify

_EXAMPLES = 3
_MOST_COLUMNS = 20


class Remarks:
    def __init__(self, source: str) -> None:
        self._source = source
        self._counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._examples: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def count(
        self, column: str, count: int, noun: str, remark: str, examples: Iterable[str] = ()
    ) -> None:
        """Reads as `3 blanks filled in`: the count, the noun, then the remark."""
        if count:
            self._counts[column][noun, remark] += int(count)
            kept = self._examples[column, noun]
            for example in examples:
                if len(kept) < _EXAMPLES:
                    kept[example] = None
            if are_notices_refused():  # Then there is no point in reading on.
                self.report()

    def report(self) -> None:
        for column in list(self._counts)[:_MOST_COLUMNS]:
            notify(f"{self._source}: {self._describe(column)}")
        if (rest := len(self._counts) - _MOST_COLUMNS) > 0:
            notify(f"{self._source}: likewise in {counted(rest, 'more column')}.")

    def _describe(self, column: str) -> str:
        parts = []
        for (noun, remark), count in self._counts[column].items():
            examples = self._examples[column, noun]
            parts.append(
                f"{counted(count, noun)} {remark}" + f" ({listed(examples)})" * bool(examples)
            )
        return f"column {quoted(column)}: {'; '.join(parts)}."
