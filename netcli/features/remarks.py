"""Counts what was odd in the data, for one closing notice per column."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from netcli.errors import counted, listed, quoted
from netcli.notices import notify

_EXAMPLES = 3
_MOST_COLUMNS = 20


class Remarks:
    def __init__(self, at_once_about: str | None = None) -> None:
        """`at_once_about` names a source, about which each remark is a notice as it is counted."""
        self._at_once_about = at_once_about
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
            if self._at_once_about:
                self.report(self._at_once_about)

    def report(self, source: str) -> None:
        for column in list(self._counts)[:_MOST_COLUMNS]:
            notify(f"{source}: {self._describe(column)}")
        if (rest := len(self._counts) - _MOST_COLUMNS) > 0:
            notify(f"{source}: likewise in {counted(rest, 'more column')}.")

    def _describe(self, column: str) -> str:
        parts = []
        for (noun, remark), count in self._counts[column].items():
            examples = self._examples[column, noun]
            parts.append(
                f"{counted(count, noun)} {remark}" + f" ({listed(examples)})" * bool(examples)
            )
        return f"column {quoted(column)}: {'; '.join(parts)}."
