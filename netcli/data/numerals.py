"""Parse a number as people write it: with separators, a currency, a suffix, or as a duration."""

import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?", "\\n"})
BOOLEANS = {"true": 1.0, "false": 0.0}
_CURRENCIES = "$\u20ac\u00a3\u00a5\u20b9"
_MAX_LENGTH = 1000

# Minus signs, the spaces and apostrophes that group digits, and full-width digits and marks.
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | {
    ord(character) + 0xFEE0: ord(character) for character in "0123456789+-.,%"
}
_SWAP_SEPARATORS = str.maketrans(",.", ".,")
_GROUPING = str.maketrans("", "", ", '")

_SHORT_DECIMAL = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")
# Other patterns are compiled when first used, which a table of plain numbers never does.
_CURRENCY = rf"^([-+(]?)([{_CURRENCIES}]) ?| ?([{_CURRENCIES}])(?=\)?$)"
_START = rf"(?:\W{{0,3}}|-?PT?)\d|[{_CURRENCIES}]\s*-$|-\s*[{_CURRENCIES}]$"
_LEDGER_NEGATIVE = r"\(([\d.].*)\)|([\d.,' ]+)-"
_NUMBER = r"""(?xa)
    ( [+-]? (?: (?: \d+ | [1-9]\d{0,2} ([, ']) \d{3} (?:\2\d{3})*
                  | [1-9]\d? (?:,\d\d)+ ,\d{3}  # Indian grouping
                ) (?:\.\d*)?
              | \.\d+ ) )
    (?: [eE] ([+-]?\d+) )? [ ]? (%|[A-Za-z]*)"""
_POWERS = {"": 0, "%": -2, "k": 3, "thousand": 3, "mn": 6, "million": 6, "bn": 9, "billion": 9}
_LETTER_POWERS = {"K": 3, "M": 6, "B": 9, "T": 12}

_TIME_UNITS = {
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    "ms": 0.001,
}
_TIME_PART = r"(\d+(?:\.\d+)?) ?([A-Za-z]+)"
_CLOCK = r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)|()(\d+):([0-5]\d\.\d+)"
_ISO_DURATION = r"(?a)(-?)P((?:[\d.]+[WD])*+)(?:T((?:[\d.]+[HMS])++))?"
_DURATION = rf"(?a)(-?)((?:{_TIME_PART}[,.]? ?)*+)(?P<clock>\+?[\d:.]+)?"


class Quantity(NamedTuple):
    """A parsed number. If it `may_be_code`, like `12B` or `5m`, its column must confirm it."""

    value: float
    kind: Literal["number", "percentage", "duration"] = "number"
    currency: str = ""
    suffix: str = ""
    may_be_code: bool = False


def is_missing(text: str) -> bool:
    """Tell whether the text is empty or a marker of a missing value, such as `NA`."""
    return text.strip().lower() in MISSING or text == "NaT"


def parse_quantity(text: str, decimal: str = ".") -> Quantity | None:
    """Parse a cell with this decimal mark, or return None if it is missing or not a quantity."""
    plain = text.strip()
    if decimal == "." and _SHORT_DECIMAL.fullmatch(plain):
        return Quantity(float(plain))
    if len(plain) > _MAX_LENGTH or not re.match(_START, plain):
        return None
    plain = plain.translate(_TYPOGRAPHY)
    if decimal == ",":
        plain = plain.translate(_SWAP_SEPARATORS)
    return _amount(plain) or _duration(plain)


def parse_number(text: str, decimal: str = ".") -> float | None:
    """Parse a number with this decimal mark, giving NaN if missing and None if in doubt."""
    if is_missing(text):
        return math.nan
    quantity = parse_quantity(text, decimal)
    return None if quantity is None or quantity.may_be_code else quantity.value


def is_number(text: str) -> bool:
    """Tell whether this is a number, percentage, amount or duration, with either decimal mark."""
    if _SHORT_DECIMAL.fullmatch(text):
        return True
    return not is_missing(text) and any(parse_number(text, decimal) is not None for decimal in ".,")


def may_be_number(text: str) -> bool:
    """Tell whether this is a number, counting `50M` and `45m`, which a column must confirm."""
    return any(parse_quantity(text, decimal) for decimal in ".,")


def is_bare_number(text: str) -> bool:
    """Tell whether this is a number with no unit, unlike `25%` and `7 days`, which may be names."""
    return is_number(text) and not re.search(r"[%:A-DF-Za-df-z]", text)


def decimal_in(text: str) -> str | None:
    """Return the decimal mark if only one makes this a number, as in `1,5` but not `1,234`."""
    decimals = [decimal for decimal in ".," if parse_quantity(text, decimal)]
    return decimals[0] if len(decimals) == 1 else None


def infer_decimal(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the first text that is a number under only one of them."""
    marked = (text for text in texts if "." in text or "," in text)
    return next(filter(None, map(decimal_in, marked)), None)


def is_ambiguous(text: str) -> bool:
    """Tell whether the two decimal marks give different numbers, as they do for `1,234`."""
    if "," not in text and "." not in text:
        return False
    point, comma = parse_quantity(text, "."), parse_quantity(text, ",")
    return bool(point and comma and point.value != comma.value)


def why_not_a_number(text: str) -> str:
    """Finish the message for a cell that could not be parsed as a finite number."""
    if text.strip().lstrip("+-\u2212").lower() in ("inf", "infinity", "\u221e"):
        return "which is infinite. Give a finite number, or leave the cell empty."
    if math.isinf(parse_number(text) or parse_number(text, ",") or 0):
        return "which is too large to hold. Give a finite number, or leave the cell empty."
    if parse_quantity(text):
        return "whose letter may be a unit or part of a code. Write the number in full."
    if re.fullmatch(r"\d+:[0-5]\d", text):
        return "which can be hours or minutes. Write it as hours:minutes:seconds."
    return "which is not a number. Correct the cell, or leave it empty."


def _amount(text: str) -> Quantity | None:
    """Parse a number or an amount, such as `1,234.5`, `12%`, `($3)` or `49.39M`."""
    currency = ""
    if sign := re.search(_CURRENCY, text):
        text, currency = text.replace(sign[0], sign[1] or "", 1), sign[2] or sign[3]
    if currency and text.strip() == "-":  # Zero, in a spreadsheet's accounting format.
        return Quantity(0.0, currency=currency)
    if text.endswith(".-"):  # A price with no cents, as in German and Swiss use.
        text = text.removesuffix("-")
    if negative := re.fullmatch(_LEDGER_NEGATIVE, text):
        text = f"-{negative[1] or negative[2]}"
    if not (match := re.fullmatch(_NUMBER, text)):
        return None
    digits, _, exponent, suffix = match.groups()
    power, may_be_code = _POWERS.get(suffix), False
    if power is None:
        power = _LETTER_POWERS.get(suffix.upper() if currency else suffix)
        may_be_code = not currency and ("." not in digits or suffix == "T")  # 2.0T is an engine.
    if power is None or (suffix and exponent) or (currency and suffix == "%"):
        return None
    # Multiplying would round twice, and 12.3% would not be the 0.123 of a workbook.
    value = float(f"{digits.translate(_GROUPING)}e{exponent or power}")
    if suffix == "%":
        return Quantity(value, "percentage")
    return Quantity(value, "number", currency, suffix, may_be_code)


def _duration(text: str) -> Quantity | None:
    """Parse a duration to seconds, such as `04:41:43`, `2 days 04:41:43`, `1h 30m` or `PT1H30M`."""
    if iso := re.fullmatch(_ISO_DURATION, text):
        text = "".join(iso.groups("")).lower()
    match = re.fullmatch(_DURATION, text)
    if not match:
        return None
    # A lone capital is no unit of time: 3D, 6M.
    parts = [(n, u.lower() if u[1:] else u) for n, u in re.findall(_TIME_PART, match[2])]
    clock = re.fullmatch(_CLOCK, (match["clock"] or "0:00:00").removeprefix("+"))
    if not clock or not all(unit in _TIME_UNITS for _, unit in parts):
        return None
    hours, minutes, seconds = (float(part or 0) for part in clock.groups() if part is not None)
    on_clock = 3600 * hours + 60 * minutes + seconds
    in_words = sum(float(count) * _TIME_UNITS[unit] for count, unit in parts)
    if match[1]:  # Python and pandas write one hour ago as -1 day, 23:00:00.
        in_words, on_clock = -in_words, on_clock if parts else -on_clock
    letter = parts[0][1] if len(parts) == 1 and not (iso or match["clock"]) else ""
    return Quantity(in_words + on_clock, "duration", may_be_code=len(letter) == 1)
