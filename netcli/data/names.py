"""Match column names and labels despite differences of case, spacing and number format."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from netcli.errors import NetcliError, quoted

CONLL_COLUMNS = ["tokens", "tags"]
INSTANCE_WEIGHT = "instance_weight"  # The column of an ARFF file's weights, when asked for.
TEXT_COLUMN = "text"  # The usual name of the column that a text model reads.
_INTEGRAL_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_SCIENTIFIC = re.compile(r"-?[0-9]\.[0-9]{6,}e[+-][0-9]{2}")  # As C's %e and np.savetxt write.
DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_GAPS = re.compile(r"^# ?(?=[^\W\d])|[\s_-]+")  # np.savetxt begins its header with "# ".
_BOOLEANS = {"true": "1", "false": "0"}


class NameIndex:
    """An index that finds a column by its exact name, or else ignoring case and spacing."""

    def __init__(self, names: Sequence[str], source_name: str | None = None) -> None:
        self._source_name = source_name
        self._exact = _positions(names, str)
        self._loose = _positions(names, name_key)

    def find(self, name: str) -> int | None:
        """Return a column's position from 0. A name that matches two columns is an error."""
        found = self._exact.get(name) or self._loose.get(name_key(name))
        if found and len(found) > 1:
            raise NetcliError(
                f"the column {quoted(name)} is duplicated: columns {found[0] + 1} and "
                f"{found[1] + 1} both have that name. Rename or remove one of them.",
                self._source_name,
            )
        return found[0] if found else None

    def find_all(self, names: Iterable[str]) -> dict[str, int | None]:
        """Find each name's column. A column that several match goes only to its exact name."""
        found = {name: self.find(name) for name in names}
        claims = Counter(found.values())
        return {
            name: position if claims[position] == 1 or name in self._exact else None
            for name, position in found.items()
        }


class LabelIndex:
    """An index that finds a label exactly, or else as a variant of just one known label."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._exact = {label: index for index, label in enumerate(labels)}
        self._loose = _positions(labels, _label_key)

    def find(self, label: str) -> int | None:
        if label in self._exact:
            return self._exact[label]
        variants = self._loose.get(_label_key(label), [])
        return variants[0] if len(variants) == 1 else None


def name_key(name: str) -> str:
    """Normalize a column name, so that variants in case and spacing compare equal."""
    folded = _folded(name)
    return _GAPS.sub("", folded) or folded


def name_words(name: str) -> list[str]:
    """Split a name in snake case, camel case or plain words into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", name)]


def canonical_label(text: str) -> str:
    """Normalize a label for storage: `1.0` becomes `1`, but `01` and `1.10` stay as typed."""
    label = unicodedata.normalize("NFC", text.strip() or text)
    if "." not in label:
        return label
    if _SCIENTIFIC.fullmatch(label):
        label = repr(float(label))
    if match := _INTEGRAL_FLOAT.fullmatch(label):
        return "0" if match[1] == "-0" else match[1]
    return label


def label_variants(labels: Iterable[str]) -> list[list[str]]:
    """Group the labels that are variants of one another: `Yes` and `yes.`, or `True` and `1`."""
    distinct = list(dict.fromkeys(labels))
    groups = _positions(distinct, _label_key).values()
    return [[distinct[index] for index in group] for group in groups if len(group) > 1]


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Sort labels by value if all are numbers, and else by code point."""
    ordered = sorted(labels)
    return sorted(ordered, key=float) if all(map(DECIMAL.fullmatch, ordered)) else ordered


def _label_key(label: str) -> str:
    squeezed = "".join(_folded(label).replace("\0", "").split())
    key = squeezed.removesuffix(".") or squeezed or label
    return _BOOLEANS.get(key) or canonical_label(
        re.sub(r"^(-?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", key)
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def _positions(items: Iterable[str], key: Callable[[str], str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, item in enumerate(items):
        positions[key(item)].append(position)
    return positions
