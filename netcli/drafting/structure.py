"""Cells that no reader takes for a number or a date, and that are neither words nor ids."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from netcli.data.dates import is_date
from netcli.data.number_lists import read_list
from netcli.data.numerals import is_missing, is_number
from netcli.drafting.thinning import evenly

_CELLS_WEIGHED = 200
_MOST_UNITS = 4

_NUMBER = r"[-+\u2212]?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?"
_UNIT = r"(?:[a-z]{2,6}\.? [a-z]{1,4}\.?|[^\d\s.,;:()-]{1,12}[23]?\.?)"  # sq ft, kg, m/s2
_BOUND = r"(?:[<>~\u2264\u2265]=? ?)"
_CURRENCY = r"(?:(?:[A-Z]{0,2}[$\u20ac\u00a3\u00a5\u20b9]|USD|EUR|GBP|Rs\.?) ?)"
_MEASURE = rf"{_BOUND}?{_CURRENCY}?{_NUMBER}(?:,\d++)*+(?:\.\d++)?(?: ?({_UNIT}))?"
_WITH_UNIT = rf"(?![-+\d.,eE]*$){_MEASURE}"
_END = rf"(?:{_MEASURE}|\d++[-/.]\d++[-/.]\d++|\d\d?:\d\d)"
_RANGE = rf"[\[(]?{_END} ?(?:[-\u2013]|to|\.\.) ?{_END}[\])]?|(?={_BOUND}){_MEASURE}|{_NUMBER}\+"
# (18, 40], as pandas and R name a band. Its brackets differ, so it is no list.
_INTERVAL = r"\([^,()\[\]]+,[^,()\[\]]+\]|\[[^,()\[\]]+,[^,()\[\]]+\)"
_SEPARATOR = r"(?:\s*[,;/|x\u00d7:'\"]\s*|\s+|[\])],? ?[\[(]+)"
# 120/80, POINT(1 2), 640x480 px. A long cell was cut, perhaps in the middle of a number.
_SEVERAL = rf"(?:[A-Z]* ?[\[(]+\s*)?{_NUMBER}(?:{_SEPARATOR}{_NUMBER})++\W*+{_UNIT}?"
_CLOCK = r"\d\d?(?::[0-5]\d){1,2}(?:\.\d+)?"
_TIME = rf"(?i)(?:{_CLOCK}|\d\d?)(?: ?[ap]\.?m\.?|z|[+-]\d{{4}})|{_CLOCK}|\d\d(?:\.[0-5]\d){{2}}"
_YEAR = r"(?:19|20)\d\d"
_OTHER_DATE = (
    rf"(?i){_YEAR}[-_ /]?[qwm]\d\d?|q[1-4][- /]{_YEAR}|\d\d-\d\d-\d\d"
    rf"|(?=.{{,40}}$)(?!(?:.*[a-z]{{4}}){{3}})(?=.*{_YEAR}).*{_CLOCK}.*"  # Few words, and a time.
)
_JSON = r"(?s)(?:\[\s*)?\{\s*[\"'}].*"
_SETTINGS = r"\w+=[^\s=;&,|]*+(?:[;&,| ]+\w+=[^\s=;&,|]*+)+;?"


class Structure(NamedTuple):
    """What some cells are, and how to make them readable."""

    name: str
    fix: str
    fits: Callable[[str], object]


def _is_unread_date(cell: str) -> bool:
    return is_date(cell) or bool(re.fullmatch(_OTHER_DATE, cell))


def _matching(pattern: str) -> Callable[[str], object]:
    return partial(re.fullmatch, pattern)


is_interval = _matching(_INTERVAL)
_MEASURES = Structure("numbers with a unit", "save them as plain numbers", _matching(_WITH_UNIT))
_STRUCTURES = (
    Structure("JSON objects", "give each field a column", _matching(_JSON)),
    Structure("key=value pairs", "give each key a column", _matching(_SETTINGS)),
    Structure("ranges", "give each end a column", is_interval),
    Structure("lists of numbers among other cells", "empty the other cells", read_list),
    Structure("times with no date", "write them as hours:minutes:seconds", _matching(_TIME)),
    Structure("ranges or pairs", "give each end a column", _matching(_RANGE)),
    Structure("dates that cannot be read", "write them all like 2024-01-31", _is_unread_date),
    _MEASURES,
    Structure("several numbers in a cell", "write them like [1, 2]", _matching(_SEVERAL)),
)


def structure_of(labels: Sequence[str]) -> Structure | None:
    """What most of these distinct cells are, leaving aside plain numbers."""
    weighed = labels[evenly(labels, _CELLS_WEIGHED)]
    cells = [cell for cell in weighed if not is_missing(cell) and not is_number(cell)]
    if len(cells) < len(weighed) / 10:
        return None
    for structure in _STRUCTURES:
        found = list(filter(structure.fits, cells))
        if len(found) > 0.8 * len(cells) and (structure != _MEASURES or _share_units(found)):
            return structure
    return None


def _share_units(cells: Sequence[str]) -> bool:
    """As 12 kg and 500 g do. Addresses, seats such as 12F and ranks such as 3rd do not."""
    units = {match[1] for cell in cells if (match := re.fullmatch(_MEASURE, cell))}
    return len(units) <= min(_MOST_UNITS, len(cells) / 2) and "th" not in units
