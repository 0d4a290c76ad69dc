"""Counts what was odd in the data, for one closing notice per column."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from netcli.errors import Place, counted, listed, quoted
from netcli.notices import are_notices_refused, notify

_EXAMPLES = 3
_MOST_COLUMNS = 20


class Remarks:
    def __init__(self, source: str) -> None:
        self._source = source
        self._counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._examples: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._firsts: dict[tuple[str, str], Place | str | None] = {}

    def count(
        self,
        column: str,
        count: int,
        noun: str,
        remark: str,
        examples: Iterable[str] = (),
        first: Place | str | None = None,
    ) -> None:
        """Reads as `3 blanks filled in`: the count, the noun, then the remark.

        `first` is the place of the first of them, where the notice should name it.
        """
        if count:
            self._counts[column][noun, remark] += int(count)
            self._firsts.setdefault((column, noun), first)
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
            examples, first = self._examples[column, noun], self._firsts[column, noun]
            parts.append(
                f"{counted(count, noun)} {remark}"
                + f" ({listed(examples)})" * bool(examples)
                + f", {'the first ' * (count > 1)}at {first}" * bool(first)
            )
        return f"column {quoted(column)}: {'; '.join(parts)}."
