"""Cells that no reader takes for a number or a date, and that are neither words nor ids."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netcli.data.dates import is_date
from netcli.data.numerals import is_missing, is_number

_CELLS_WEIGHED = 200
_MOST_UNITS = 4
_NUMBER = r"[-+\u2212]?(?:\d+(?:[.,]\d+)*+|\.\d+)(?:[eE][-+]?\d+)?"
_UNIT = r"(?:[^\d\s.,;:()-]{1,12}[23]?\.?(?: [^\W\d]{1,4}\.?)?)"
_BOUND = r"[<>~\u2264\u2265]=? ?"
_CURRENCY = r"(?:[A-Z]{0,2}[$\u20ac\u00a3\u00a5\u20b9]|USD|EUR|GBP|Rs\.?) ?"
_MEASURE = rf"(?:{_BOUND})?(?:{_CURRENCY})?{_NUMBER}(?: ?({_UNIT}))?"
_CLOCK = r"\d\d?(?::[0-5]\d){1,2}(?:\.\d+)?"
_TIME = (
    rf"(?i)(?:{_CLOCK}|\d\d\.[0-5]\d\.[0-5]\d)(?:z|[+-]\d\d:?\d\d)?|(?:{_CLOCK}|\d\d?) ?[ap]\.?m\.?"
)
_OTHER_DATE = (
    r"(?i)(?:19|20)\d\d[-_ /]?[qwm]\d\d?|q[1-4][- /](?:19|20)\d\d|\d\d-\d\d-\d\d"
    rf"|(?=.{{,40}}$)(?=.*(?:19|20)\d\d)(?!(?:.*[a-z]{{4}}){{3}}).*{_CLOCK}.*"
)
_RANGE = (
    rf"[\[(]?{_MEASURE} ?(?:[-\u2013]|to|\.\.) ?{_MEASURE}[\])]?|{_BOUND}{_MEASURE}|{_NUMBER}\+"
)
_SEPARATOR = r"(?:\s*[,;/|x\u00d7:'\"]\s*|\s+|[\])],? ?[\[(]+)"
_SEVERAL = (
    rf"(?:[A-Z]+ ?(?=\())?[\[(]*\s*{_NUMBER}(?:{_SEPARATOR}{_NUMBER})++[-\s\])\",;.]*{_UNIT}?"
)


class Structure(NamedTuple):
    """What the cells are, and how to make them readable."""

    name: str
    fix: str


def _matching(pattern: str) -> Callable[[str], bool]:
    return lambda cell: bool(re.fullmatch(pattern, cell))


_UNITS = Structure("numbers with a unit", "save them as plain numbers, all in one unit")
_KINDS: dict[Structure, Callable[[str], bool]] = {
    Structure("JSON objects", "give each field a column"): _matching(
        r"(?s)(?:\[\s*)?\{\s*[\"'}].*"
    ),
    Structure("times with no date", "write them as hours:minutes:seconds"): _matching(_TIME),
    Structure("dates that cannot be read", "write them all like 2024-01-31"): lambda cell: (
        is_date(cell) or bool(re.fullmatch(_OTHER_DATE, cell))
    ),
    Structure("ranges or pairs of numbers", "give each end a column"): _matching(_RANGE),
    Structure(
        "several numbers in a cell", "give each a column, or write them like [1, 2]"
    ): _matching(_SEVERAL),
    _UNITS: _matching(_MEASURE),
}


def structure_of(labels: Sequence[str]) -> Structure | None:
    """What most of these distinct cells are, leaving aside plain numbers."""
    weighed = labels[:: -(-len(labels) // _CELLS_WEIGHED)]
    cells = [cell for cell in weighed if not is_missing(cell) and not is_number(cell)]
    if len(cells) < len(weighed) / 10:
        return None
    for structure, fits in _KINDS.items():
        found = list(filter(fits, cells))
        if len(found) > 0.8 * len(cells) and (structure != _UNITS or _share_units(found)):
            return structure
    return None


def _share_units(cells: Sequence[str]) -> bool:
    """As 12 kg and 500 g do. Addresses, seats such as 12F and ranks such as 3rd do not."""
    units = {match[1] for cell in cells if (match := re.fullmatch(_MEASURE, cell))}
    return len(units) <= min(_MOST_UNITS, len(cells) / 2) and "th" not in units
