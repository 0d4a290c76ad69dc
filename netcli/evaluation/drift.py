"""Summaries of the training data's columns, and how far new data has drifted from them.

The size of a change is what remains of it once sampling error is allowed for. So a few rows show
only large changes, and many rows do not make a small one large. For numbers it is the Wasserstein
distance, in standard deviations. A size of 1 is about as harmful as shuffling the column.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, permutations, product
from typing import Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY
from netcli.errors import listed, quoted
from netcli.features.profile import ColumnProfile

Kind = Literal["number", "label", "date", "text", "embedding"]
Cause = Literal["blank", "constant", "rescaled", "swapped", "missing", "new_labels", "shifted"]

GROUP = 5  # A summary holds no value or label that fewer rows make up.
THRESHOLD = 0.25  # A change is drift if its size, times its column's reliance, reaches this.
GROSS: Collection[Cause] = ("blank", "constant", "rescaled", "swapped")
GROSS_SIZE, _MAX_SIZE = 2.0, 4.0
_MAX_QUANTILES, _MAX_LABELS = 19, 30
_MAX_CORRELATED, _CORRELATED_ROWS = 256, 100
_STANDARD_ERRORS = 3
_CHANCE = 1e-4  # Unchanged rows are all equal, or all missing, less often than this.
_NOTICEABLE = 0.05  # The least size for which other units or a swap are looked for.


class Summary(TypedDict):
    """The distribution of one column, or of one prediction, in a sample of rows."""

    kind: Kind
    rows: int
    missing: NotRequired[float]  # The share of the rows.
    mode_share: NotRequired[float]  # That of the most frequent value, among those present.
    quantiles: NotRequired[list[float]]  # At evenly spaced levels, without 0 and 1.
    magnitude: NotRequired[float]  # The median absolute value, without zeros.
    labels: NotRequired[dict[str, float]]  # The shares of the most frequent.
    rare: NotRequired[float]  # The share of labels so rare that new rows may well have others.
    embedding: NotRequired["Moments"]
    reliance: NotRequired[float]  # Its effect on the predictions, over the largest column's.


class Moments(TypedDict):
    """The mean of some vectors, and their total variance."""

    rows: int
    mean: list[float]
    variance: float


class Correlations(TypedDict):
    """The rank correlations of some columns."""

    names: list[str]
    matrix: list[list[float]]


class TrainingData(TypedDict):
    """What a model keeps about the data that it was last trained on."""

    name: str  # The file's, without its folder.
    rows: int
    dates: list[str] | None  # The first and the last.
    columns: dict[str, Summary]
    correlations: NotRequired[Correlations]
    predictions: dict[str, Summary]


class Change(NamedTuple):
    """How a column differs from its summary: the size, the likely cause, and a description."""

    size: float = 0.0
    cause: Cause | None = None
    text: str = ""

    @property
    def description(self) -> str:
        """The text, with the cause where the figures alone would not suggest it."""
        return self.text + "; perhaps other units" * (self.cause == "rescaled")


def summarize(kind: Kind, column: ColumnProfile, vocabulary: Collection[str] = ()) -> Summary:
    """Summarise a column. Of its labels, only those in `vocabulary` may be kept."""
    summary = Summary(kind=kind, rows=len(column.cells), missing=_short(column.missing_share))
    if not (count := len(column.inverse)):
        return summary
    summary["mode_share"] = _short(column.counts.max() / count)
    if kind == "label":
        counts, known = column.label_counts(), set(vocabulary)
        kept = [(label, n) for label, n in counts.most_common() if n >= GROUP and label in known]
        summary["labels"] = {label: _short(n / count) for label, n in kept[:_MAX_LABELS]}
        rare = sum(n for label, n in counts.items() if n <= 2 or label not in known)
        summary["rare"] = _short(rare / count)
    elif kind in ("number", "date"):
        values = _sorted(column)
        summary["quantiles"] = _private_quantiles(values, _MAX_QUANTILES)
        for median in _private_quantiles(np.sort(np.abs(values[values != 0])), 1):
            summary["magnitude"] = median
    return summary


def moments(rows: int, total: Array, squares: float) -> Moments:
    """Summarise vectors, given their count, their sum and the sum of their squared lengths."""
    mean = total / rows
    variance = max(squares / rows - float(mean @ mean), 0)
    return {"rows": rows, "mean": list(map(_short, mean)), "variance": _short(variance)}


def levels(count: int) -> Array:
    """Give the levels of a summary that has this many quantiles."""
    return np.arange(1, count + 1) / (count + 1)


def _private_quantiles(values: Array, most: int) -> list[float]:
    """Estimate an odd number of quantiles of sorted values, none of them from a single row.

    Each is the mean of a group of neighbours, rounded to the first digit of their range so that it
    cannot be solved for one of them. No group overlaps another, or holds an extreme.
    """
    if (count := min(most, len(values) // (2 * GROUP) - 1)) < 1:
        return []
    centres = (levels(count - 1 + count % 2) * len(values)).astype(int)
    groups = values[centres[:, None] + np.arange(GROUP) - GROUP // 2]
    means = groups.mean(axis=1)
    fine = np.minimum(np.abs(means), np.ptp(means) or np.inf) / 100
    steps = np.maximum(np.ptp(groups, axis=1), fine).tolist()
    return sorted(
        round(mean, -math.floor(math.log10(step))) if step else mean
        for mean, step in zip(means.tolist(), steps, strict=True)
    )


def _sorted(column: ColumnProfile) -> Array:
    return column.distinct.repeat(column.counts)


def _short(value: float) -> float:
    return float(f"{value:.5g}")


def _bounds(share: Array | float, *rows: int) -> tuple[Array, Array]:
    """Bound the share that one sample may show, given another's, by the arcsine transform."""
    error = _STANDARD_ERRORS / 2 * math.sqrt(sum(1 / max(count, 1) for count in rows))
    angle = np.arcsin(np.sqrt(np.minimum(share, 1)))
    return np.sin(np.maximum(angle - error, 0)) ** 2, np.sin(np.fmin(angle + error, np.pi / 2)) ** 2


def _excess(now: Array | float, was: Array | float, *rows: int) -> Array:
    """Measure how far shares lie outside the bounds of sampling error."""
    low, high = _bounds(was, *rows)
    return np.asarray(np.abs(now - np.clip(now, low, high)))


def _counts(summary: Summary, column: ColumnProfile) -> tuple[int, int]:
    """Count the values that are not missing, in the summary's sample and in the column."""
    return round(summary["rows"] * (1 - summary["missing"])), len(column.inverse)


def compare(summary: Summary, column: ColumnProfile, vocabulary: Collection[str] = ()) -> Change:
    """Find the main way in which a column differs from its summary."""
    return most_telling(_changes(summary, column, vocabulary))


def most_telling(changes: Iterable[Change]) -> Change:
    """Choose a gross change, which explains the others, or else the largest."""
    return max(changes, key=lambda x: (x.cause in GROSS, x.size), default=Change())


def _changes(summary: Summary, column: ColumnProfile, known: Collection[str]) -> Iterator[Change]:
    rows, missing, kind = len(column.cells), summary["missing"], summary["kind"]
    was, now = _counts(summary, column)
    if not now and _is_unlikely(missing, summary["rows"], rows):
        yield Change(GROSS_SIZE, "blank", f"missing in every row, was {format_share(missing)}")
    text = f"missing in {format_share(column.missing_share)} of rows, was {format_share(missing)}"
    excess = _excess(column.missing_share, missing, summary["rows"], rows)
    yield Change(1.5 * float(excess), "missing", text)
    if not (was and now):
        return
    if kind == "date":  # A later day, or a single one, is no change.
        yield from _earlier_dates(summary["quantiles"], float(np.median(_sorted(column))))
        return
    if len(column.distinct) == 1 and _is_unlikely(summary["mode_share"], was, now):
        value = column.distinct[0]
        shown = format_number(value) if kind == "number" else quoted(value)
        yield Change(GROSS_SIZE, "constant", f"always {shown}, but it varied in training")
    elif kind == "number":
        yield from _number_changes(summary, column)
    elif kind == "label":
        yield from _label_changes(summary, column, set(known))


def _is_unlikely(share: float, trained: int, rows: int) -> bool:
    """Tell whether so many rows would hardly ever all have a value that had this share."""
    return rows >= 2 * GROUP and bool(_bounds(share, trained)[1] ** rows < _CHANCE)


def _earlier_dates(quantiles: Sequence[float], median: float) -> Iterator[Change]:
    """Report dates that lie well before the training dates, as a wrong epoch or century does."""
    if quantiles and (span := quantiles[-1] - quantiles[0]) and median < quantiles[0] - span:
        text = f"median {day_of(median)}, long before the training dates"
        yield Change(1.0, "shifted", text)


def _quantile_gaps(summary: Summary, column: ColumnProfile, factor: float = 1) -> Array:
    """Measure how far each trained quantile lies outside the column's confidence band."""
    quantiles, values = np.array(summary["quantiles"]), _sorted(column) / factor
    # A column that is nearly constant has no spread among its quantiles.
    spread = quantiles.std() if len(set(quantiles)) > 1 else summary.get("magnitude")
    if not (spread and len(quantiles) and len(values)):
        return np.zeros(1)
    low, high = _bounds(levels(len(quantiles)), *_counts(summary, column))
    padded = np.concatenate([[-np.inf], values, [np.inf]])
    band = (
        padded[(low * len(values)).astype(int)],
        padded[np.ceil(high * len(values)).astype(int) + 1],
    )
    return np.asarray(np.abs(quantiles - np.clip(quantiles, *band)) / spread)


def _number_changes(summary: Summary, column: ColumnProfile) -> Iterator[Change]:
    """Report a shift of the quantiles, and whether one factor explains it."""
    was, values = np.array(summary["quantiles"]), _sorted(column)
    if not len(was):
        return
    gaps, at = _quantile_gaps(summary, column), levels(len(was))
    now, size = (
        np.interp(at * (len(values) - 1), np.arange(len(values)), values),
        float(gaps.mean()),
    )
    moved, middle = np.abs(now - was), len(was) // 2

    def described(index: int) -> str:
        name = "median" if index == middle else f"{at[index]:.0%} quantile"
        return f"{name} {format_number(now[index])}, was {format_number(was[index])}"

    most = int(moved.argmax())
    yield Change(size, "shifted", described(middle if moved[middle] > moved[most] / 4 else most))
    text = described(middle if was[middle] else most)
    others = np.abs(values[values != 0])
    if np.count_nonzero(was) <= 1 < len(was):  # Nearly all zeros, which no factor changes.
        if (usual := summary.get("magnitude")) and len(others) >= 2 * GROUP:
            median = float(np.median(others))
            trained = round(_counts(summary, column)[0] * (1 - summary["mode_share"]))
            below = np.mean(others < usual) + np.mean(others == usual) / 2
            if _excess(float(below), 0.5, trained, len(others)) and not 0.5 < median / usual < 2:
                text = (
                    f"median {format_number(median)} apart from zeros, was {format_number(usual)}"
                )
                yield Change(GROSS_SIZE, "rescaled", text)
    elif size > _NOTICEABLE and was.any() and now.any():
        factor = float(np.abs(now).sum() / np.abs(was).sum())
        # The cap keeps a few huge values, such as -9999, from passing for a factor.
        fits = _quantile_gaps(summary, column, factor).mean() < min(size, _MAX_SIZE) / 4
        # No factor fits values that were then rounded to a few, as minutes are to whole hours.
        is_rounded = factor < 1 / 20 and len(set(now)) < len(set(was)) / 4
        if is_rounded or (fits and not 0.5 < factor < 2):
            yield Change(max(size, GROSS_SIZE), "rescaled", text)


def _label_shares(labels: Collection[str], column: ColumnProfile) -> Array:
    """Measure the share of each of these labels in a column, and then that of all the others."""
    counts = column.label_counts()
    found = [counts[label] for label in labels]
    return np.divide([*found, counts.total() - sum(found)], max(counts.total(), 1))


def _label_gaps(summary: Summary, column: ColumnProfile) -> Array:
    """Measure the change in each frequent label's share, and in that of all the others."""
    was = [*summary["labels"].values(), max(1 - sum(summary["labels"].values()), 0)]
    now = _label_shares(summary["labels"], column)
    return _excess(now, np.array(was), *_counts(summary, column))


def new_labels(column: ColumnProfile, known: set[str]) -> tuple[float, str]:
    """Measure and describe the share of a column's labels that are not among the known ones."""
    counts = column.label_counts()
    new = [label for label, _ in counts.most_common() if label not in known]
    share = sum(counts[label] for label in new) / counts.total()
    return share, f"new labels in {format_share(share)} of rows: {listed(new, 3)}"


def _label_changes(summary: Summary, column: ColumnProfile, known: set[str]) -> Iterator[Change]:
    """Report new labels, if they are most of the change, or else the share that moved most."""
    counts, gaps = column.label_counts(), _label_gaps(summary, column)
    share, text = new_labels(column, known)
    excess = share - float(_bounds(summary["rare"], *_counts(summary, column))[1])
    if 4 * excess > gaps.sum():
        yield Change(max(2 * excess, float(gaps.sum())), "new_labels", text)
    elif summary["labels"]:
        label = list(summary["labels"])[gaps[:-1].argmax()]
        now, was = counts[label] / counts.total(), summary["labels"][label]
        text = f"{quoted(label)} in {format_share(now)} of rows, was {format_share(was)}"
        yield Change(float(gaps.sum()), "shifted", text)


def compare_embeddings(was: Moments, now: Moments) -> Change:
    """Measure how far the mean of the embeddings has moved, or their spread has changed."""
    if not (variance := was["variance"]):
        return Change()
    distance = float(np.square(np.subtract(now["mean"], was["mean"])).sum() / variance)
    ratio = now["variance"] / variance
    noise = _STANDARD_ERRORS**2 * (1 / was["rows"] + max(ratio, 1) / now["rows"])
    size, text = math.sqrt(max(distance - noise, 0)), "unlike the training examples"
    if now["rows"] >= 4 * GROUP and not 0.05 < ratio < 20:
        size, text = max(size, 1.0), f"{text}, and far {'more' if ratio > 1 else 'less'} varied"
    moved = f"the mean embedding moved by {math.sqrt(distance):.2g} standard deviations"
    return Change(size, "shifted", f"{text}: {moved}")


def severity(summary: Summary, change: Change) -> float:
    """Weigh a change by the model's reliance on its column. Without that, only gross ones count."""
    return min(change.size, _MAX_SIZE) * summary.get("reliance", float(change.cause in GROSS))


def rank_correlations(columns: Mapping[str, ColumnProfile]) -> Correlations:
    """Compute Spearman's correlations of the columns of numbers that have enough different rows."""
    ranks = {}
    for name, column in islice(columns.items(), _MAX_CORRELATED):
        if (
            not column.holds_strings
            and len(column.inverse) - column.counts.max(initial=0) >= _CORRELATED_ROWS
        ):
            midranks = column.counts.cumsum() - (column.counts + len(column.inverse)) / 2
            ranks[name] = np.zeros(len(column.cells))  # A missing value gets the mean rank.
            ranks[name][column.present] = midranks[column.inverse]
    if len(ranks) < 3:
        return Correlations(names=[], matrix=[])
    return Correlations(
        names=list(ranks), matrix=np.corrcoef(list(ranks.values())).round(2).tolist()
    )


def among(correlations: Correlations, names: Sequence[str]) -> Correlations:
    """Keep the correlations of those of these columns that have any, in this order."""
    names = [name for name in names if name in correlations["names"]]
    order = list(map(correlations["names"].index, names))
    return Correlations(
        names=names, matrix=[[correlations["matrix"][i][j] for j in order] for i in order]
    )


def _traded_correlations(
    trained: Correlations, columns: Mapping[str, ColumnProfile], rows: int
) -> set[tuple[str, str]]:
    """Find the pairs of columns that have traded their correlations with the other columns."""
    current = rank_correlations({x: columns[x] for x in trained["names"] if x in columns})
    if not (names := current["names"]):
        return set()
    # Fisher's transform gives every correlation about the same standard error.
    was, now = (
        np.arctanh(np.clip(x["matrix"], -0.98, 0.98)) for x in (among(trained, names), current)
    )
    error = math.sqrt(1 / rows + 1 / len(columns[names[0]].cells))
    least, pairs = (_STANDARD_ERRORS + 1) * error + _NOTICEABLE, set()
    for first, second in permutations(np.flatnonzero(np.abs(now - was).max(axis=1) > least), 2):
        own, crossed = (
            np.delete(now[[first, second]] - was[order], [first, second], axis=1)
            for order in ([first, second], [second, first])
        )
        if np.abs(own).max() > least and np.square(crossed).sum() < np.square(own).sum() / 3:
            pairs.add((names[first], names[second]))
    return pairs


def find_swaps(data: TrainingData, columns: Mapping[str, ColumnProfile]) -> dict[str, Change]:
    """Find the pairs of columns that each differ from their own summary, and match the other's.

    Columns with the same distribution are told apart by their correlations with the rest.
    """
    summaries = {
        name: summary
        for name, summary in data["columns"].items()
        if name in columns and len(columns[name].distinct)
        if summary["kind"] in ("number", "label") and "mode_share" in summary
    }

    def distance(name: str, like: str) -> float:
        if "labels" in summaries[like]:
            return float(_label_gaps(summaries[like], columns[name]).sum())
        return float(_quantile_gaps(summaries[like], columns[name]).mean())

    own = {name: distance(name, name) for name in summaries}
    changed = [name for name in own if own[name] > _NOTICEABLE]
    # Pairs are quadratic, so only the changed columns that are relied on most are tried.
    changed.sort(key=lambda name: -summaries[name].get("reliance", 0))
    rows = max((summary["rows"] for summary in summaries.values()), default=1)
    pairs = set(product(changed[:10], changed[:50]))
    if "correlations" in data:
        pairs |= _traded_correlations(data["correlations"], columns, rows)
    matches = sorted(
        (there + back, first, second)
        for first, second in pairs
        if first != second and {first, second} <= own.keys()
        if summaries[first]["kind"] == summaries[second]["kind"]
        if (there := distance(first, second)) < np.clip(own[second], _NOTICEABLE, 1) / 5
        if (back := distance(second, first)) < np.clip(own[first], _NOTICEABLE, 1) / 5
    )
    swaps: dict[str, Change] = {}
    for _, *pair in matches:
        for name, other in permutations(pair) if swaps.keys().isdisjoint(pair) else ():
            text = f"looks like {quoted(other)} in training, and the reverse; perhaps swapped"
            swaps[name] = Change(GROSS_SIZE, "swapped", text)
    return swaps


def day_of(seconds: float) -> str:
    """Format a time as its day, such as 2024-03-01."""
    return str(np.datetime64(int(seconds // DAY), "D"))


def format_number(value: float) -> str:
    """Format a number to three significant digits, or in full from 1,000."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def format_share(share: float) -> str:
    """Format a share as a percentage, with a decimal if it is close to 0 or 1."""
    return f"{share:.0%}" if share == 0 or 0.01 <= share <= 0.99 or share == 1 else f"{share:.1%}"
