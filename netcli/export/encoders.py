"""The graph's inputs, and the encoders as far as ONNX can express them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import VARYING, Sizes, is_varying
from netcli.data.names import LabelIndex, canonical_label
from netcli.errors import listed
from netcli.features import Encoder
from netcli.features.classes import Class
from netcli.features.dates import PERIODS, Date
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.features.numbers import SOFT_LIMIT, Number
from netcli.features.plain import Plain
from netcli.features.sets import LabelSet
from netcli.features.tokenizer import Tokenizer
from netcli.features.tokens import WORD, Tokens
from netcli.onnx_graph import Flow, Graph, Port, Value


class Entry(NamedTuple):
    """One of a model's inputs, as the graph is to take it."""

    graph: Graph
    feature: Feature

    @property
    def sizes(self) -> Sizes:
        return self.feature.sizes

    @property
    def name(self) -> str:
        columns = self.feature.columns
        return columns[0] if len(columns) == 1 else self.feature.name or "input"

    def array(self, type: str, sizes: Sizes, meaning: str, **facts: Any) -> Flow:
        """One input for all of the columns, and another for the lengths of sequences."""
        if len(columns := self.feature.columns) > 1:
            meaning, facts = f"From {listed(columns)}. {meaning}", {"columns": columns, **facts}
        x = self.graph.input(Port(self.name, type, sizes, meaning, facts))
        if not is_varying(sizes):
            return Flow(x, sizes)
        meaning = "Each sequence's number of steps. Pad after them with anything."
        lengths = self.graph.input(Port(f"{x.name}_lengths", "int64", (), meaning, {}))
        fits = lengths.op("Clip", 0, Flow(x, sizes).steps()).op("Equal", lengths)
        lengths = lengths.requiring(fits, "a length is negative or exceeds the padded steps", 0)
        if limits := self.feature.step_limits:
            is_short = lengths.op("LessOrEqual", limits.most)
            lengths = lengths.requiring(
                is_short, f"a sequence has more than {limits.most} steps", 0
            )
            lengths = lengths.op("Min", limits.trained)
        return Flow(x, sizes, lengths).padded_to(1)

    def numbers(self, type: str, sizes: Sizes, meaning: str) -> Flow:
        """An input for each column, where each column is one number."""
        columns = self.feature.columns
        if len(columns) != math.prod(sizes):
            return self.array(type, sizes, meaning)
        parts = [self.graph.column(name, type, meaning).unsqueeze(1) for name in columns]
        return Flow(self.graph.join(parts, 1).shaped(sizes), sizes)


def _checked(flow: Flow) -> Flow:
    """A relu or an argmax could turn NaN into an answer that looks right."""
    x = flow._replace(x=flow.x.cast(np.float32)).masked()
    return flow._replace(x=x.finite("a number is missing, infinite or too large"))


def plain(encoder: Plain, entry: Entry) -> Flow:
    if encoder.index_limit is not None:
        return entry.numbers("int64", entry.sizes, f"Indices from 0 to {encoder.index_limit - 1}.")
    return _checked(entry.numbers("float64", entry.sizes, "Numbers, with no blanks."))


def number(encoder: Number, entry: Entry) -> Flow:
    sizes, refuses = encoder.unencoded(entry.sizes), encoder.missing == "error"
    meaning = f"Numbers as they are, with {'no blanks' if refuses else 'NaN for a blank'}."
    flow = entry.numbers("float64", sizes, meaning)
    step = sizes[1:] if is_varying(sizes) else sizes
    mean, std = (np.reshape(each, step).astype(float) for each in encoder.scaling(math.prod(step)))
    missing = flow.x.op("IsNaN")
    for sentinel in _sentinels(encoder.missing_values):
        missing = missing.op("Or", flow.x.op("Equal", np.float64(sentinel)))
    fill = np.float64("nan") if refuses else np.reshape(encoder.state.get("fill", mean), step)
    x = (missing.op("Where", fill, flow.x) - mean) / std
    if encoder.squeezes:
        x /= _hypot_with_one(x / np.float64(SOFT_LIMIT))
    if encoder.missing == "flag":
        flagged = np.reshape(encoder.state.get("flagged", np.ones(step)), step).astype(float)
        x = x.op("Concat", missing.cast(np.float64) * flagged, axis=-1)
    return _checked(Flow(x, entry.sizes, flow.lengths))


def _hypot_with_one(x: Value) -> Value:
    """sqrt(1 + x ** 2), without squaring a number so large that it would overflow."""
    unit = x.op("Abs").op("Max", np.float64(1))
    first, second = x / unit, x.graph.op("Div", np.float64(1), unit)
    return unit * (first * first + second * second).op("Sqrt")


def _sentinels(values: list[float]) -> list[float]:
    """Each as written and, for a fraction such as -999.9, as it comes from a float32 column."""
    return list(dict.fromkeys([*values, *(float(np.float32(v)) for v in values if v % 1)]))


def classes(encoder: Class, entry: Entry) -> Flow:
    keys = list(encoder.labels) if isinstance(encoder.labels, dict) else [entry.name]
    parts, start, names = [], 0, entry.feature.columns or keys
    for name, labels in zip(names, encoder.vocabularies(), strict=True):
        meaning = f"One of {listed(labels, 3)}. Any other text is unknown."
        column = entry.graph.column(name, "string", meaning, labels=labels)
        positions = _positions(column, labels).unsqueeze(1)
        if encoder.as_ == "index":
            parts.append(positions + start)
            start += len(labels) + 1
        else:
            parts.append(positions.op("Equal", list(range(len(labels)))).cast(np.float32))
    return Flow(entry.graph.join(parts, 1).shaped(entry.sizes), entry.sizes)


def label_set(encoder: LabelSet, entry: Entry) -> Flow:
    labels, graph = encoder.labels or [], entry.graph
    meaning = f"Any of {listed(labels, 3)}, padded with empty texts. Any other text is ignored."
    facts = {"labels": labels, "separator": encoder.separator}
    items = graph.input(Port(entry.name, "string", (VARYING,), meaning, facts))
    positions = _positions(items, labels)
    ones = positions.op("GreaterOrEqual", 0).cast(np.float32)
    # With a last column, in which the unknown labels and the padding land.
    shape = graph.join([positions.op("Shape", end=1), graph.op("Identity", [len(labels) + 1])], 0)
    flags = shape.op("ConstantOfShape").op(
        "ScatterElements", positions, ones, axis=1, reduction="max"
    )
    return Flow(flags.op("Slice", [0], [len(labels)], [1]).shaped(entry.sizes), entry.sizes)


def _positions(column: Value, labels: list[str]) -> Value:
    """ONNX compares text exactly, so the table lists the usual other spellings of each label."""
    index = LabelIndex([canonical_label(label) for label in labels])
    found = {
        spelling: position
        for label in labels
        for spelling in _spellings(label)
        if (position := index.find(canonical_label(spelling))) is not None
    }
    return column.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=list(found),
        values_int64s=list(found.values()),
        default_int64=len(labels),
    )


def _spellings(label: str) -> list[str]:
    cases = [label.lower(), label.upper(), label.title()]
    return [label, canonical_label(label), *cases, f" {label}", f"{label} ", f"{label}.0"]


def tokens(encoder: Tokens, entry: Entry) -> Flow:
    vocabulary = [encoder.normal(token) for token in encoder.vocabulary or []]
    case = ", in lower case" if encoder.lowercase else ""
    units = "its characters" if encoder.unit == "character" else "the matches of `pattern`"
    text = "their text, joined by spaces," if len(entry.feature.columns) > 1 else "the text"
    clauses = [f"Take {text} in NFKC form{case}, with ' for U+2019. Its tokens are {units}"]
    if encoder.ngrams > 1:
        glue = "nothing" if encoder.unit == "character" else "spaces"
        clauses.append(f"longer runs of those, up to {encoder.ngrams}, joined by {glue}")
    if encoder.subwords:
        clauses.append(f"each <word>'s pieces of lengths {encoder.subwords}, led by #")
    return entry.array(
        "int64",
        entry.sizes,
        f"{', then '.join(clauses)}. Feed their positions in `vocabulary`, or {len(vocabulary)} "
        "for any other token.",
        **{key: getattr(encoder, key) for key in ("unit", "lowercase", "ngrams", "subwords")},
        pattern={"word": WORD, "whitespace": r"\S+", "character": r"[\s\S]"}[encoder.unit],
        vocabulary=vocabulary,
    )


def tokenizer(encoder: Tokenizer, entry: Entry) -> Flow:
    text = "their text, joined by spaces" if len(entry.feature.columns) > 1 else "the text"
    meaning = (
        f"The ids that `tokenizer`, the text of a tokenizer.json, gives for {text}: stripped, with "
        f"special tokens, unpadded and truncated to {encoder.max_length}, whatever that file sets."
    )
    facts = {"max_length": encoder.max_length, "tokenizer": encoder.definition}
    return entry.array("int64", entry.sizes, meaning, **facts)


def date(encoder: Date, entry: Entry) -> Flow:
    width = 1 + 2 * len(PERIODS)
    count = math.prod(entry.sizes) // width
    mean, std, varies = encoder.scaling(count)
    flow = entry.array(
        "float32",
        entry.sizes,
        f"{width} values for each column, from s, its seconds since 1970: (s - `mean`) / `std`, "
        "then the sine of 2 pi s / p for each p in `periods`, then the cosines; each times its "
        "flag in `varies`. All 0 for a blank.",
        mean=mean.tolist(),
        std=std.tolist(),
        periods=PERIODS.tolist(),
        varies=varies.tolist(),
    )
    return _checked(flow)


def image(encoder: Image, entry: Entry) -> Flow:
    facts = {key: getattr(encoder, key) for key in ("color", "fit", "mean", "std")}
    facts |= {"crop_share": encoder.crop_share, "resampling": encoder.resampling}
    share = f", crop_share: {encoder.crop_share}" if encoder.crop_share else ""
    scaling = "."
    if np.any(encoder.mean) or np.any(np.not_equal(encoder.std, 1)):
        scaling = f", then minus {encoder.mean} and divided by {encoder.std}, by channel."
    white = encoder.range or 255
    arrays = "" if white == 255 else f" (an array's by {white:g})"
    meaning = (
        f"Images in {encoder.color}, brought to this size (fit: {encoder.fit}{share}, "
        f"{encoder.resampling}), channels first. Pixels divided by 255{arrays}{scaling}"
    )
    return _checked(entry.array("float32", entry.sizes, meaning, range=white, **facts))


ENCODERS: dict[type[Encoder], Callable[[Any, Entry], Flow]] = {
    Plain: plain,
    Number: number,
    Class: classes,
    LabelSet: label_set,
    Tokens: tokens,
    Tokenizer: tokenizer,
    Date: date,
    Image: image,
}


def encoded(graph: Graph, feature: Feature) -> Flow:
    """Declare a feature's inputs, and give what the net reads of them."""
    return ENCODERS[type(feature.encoder)](feature.encoder, Entry(graph, feature))
