"""Declaring the graph's inputs, and converting the encoders as far as ONNX can express them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import VARYING, Sizes, is_varying
from netcli.data.names import LabelIndex, canonical_label
from netcli.errors import listed
from netcli.features import Encoder
from netcli.features.audio import Audio
from netcli.features.classes import Class
from netcli.features.dates import Date
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.features.numbers import SOFT_LIMIT, Number
from netcli.features.plain import Plain
from netcli.features.sets import LabelSet
from netcli.features.tokenizer import Tokenizer
from netcli.features.tokens import WORD, Tokens
from netcli.features.words import WORDPUNCT
from netcli.onnx_graph import Graph, GraphBatch, Port, Value


class FeatureInputs(NamedTuple):
    """Declares the graph's inputs for one of a model's features."""

    graph: Graph
    feature: Feature

    @property
    def sizes(self) -> Sizes:
        return self.feature.sizes

    @property
    def name(self) -> str:
        columns = self.feature.columns
        return columns[0] if len(columns) == 1 else self.feature.name or "input"

    def array(self, type: str, sizes: Sizes, meaning: str, **facts: Any) -> GraphBatch:
        """Declare one input for all of the columns, and another for the lengths of sequences."""
        if len(columns := self.feature.columns) > 1:
            meaning, facts = f"From {listed(columns)}. {meaning}", {"columns": columns, **facts}
        x = self.graph.input(Port(self.name, type, sizes, meaning, facts))
        if not is_varying(sizes):
            return GraphBatch(x, sizes)
        meaning = "Each sequence's number of steps. Pad after them with anything."
        lengths = self.graph.input(Port(f"{x.name}_lengths", "int64", (), meaning, {}))
        fits = lengths.op("Clip", 0, GraphBatch(x, sizes).steps()).op("Equal", lengths)
        lengths = lengths.requiring(fits, "a length is negative or exceeds the padded steps", 0)
        if limits := self.feature.step_limits:
            is_short = lengths.op("LessOrEqual", limits.most)
            lengths = lengths.requiring(
                is_short, f"a sequence has more than {limits.most} steps", 0
            )
            lengths = lengths.op("Min", limits.trained)
        return GraphBatch(x, sizes, lengths).padded_to(1)

    def numbers(self, type: str, sizes: Sizes, meaning: str) -> GraphBatch:
        """Declare an input for each column if each holds one number, and else a single array."""
        columns = self.feature.columns
        if len(columns) != math.prod(sizes):
            return self.array(type, sizes, meaning)
        parts = [self.graph.column(name, type, meaning).unsqueeze(1) for name in columns]
        return GraphBatch(self.graph.join(parts, 1).shaped(sizes), sizes)


def _finite_float32(batch: GraphBatch) -> GraphBatch:
    """Cast to float32 and refuse NaN, which a relu or an argmax could turn into a prediction."""
    x = batch._replace(x=batch.x.cast(np.float32)).masked()
    return batch._replace(x=x.finite("a number is missing, infinite or too large"))


def plain(encoder: Plain, inputs: FeatureInputs) -> GraphBatch:
    """Take numbers or embedding indices as they are."""
    if encoder.index_limit is not None:
        return inputs.numbers(
            "int64", inputs.sizes, f"Indices from 0 to {encoder.index_limit - 1}."
        )
    return _finite_float32(
        inputs.numbers("float64", inputs.sizes, "Numbers, with no missing values.")
    )


def number(encoder: Number, inputs: FeatureInputs) -> GraphBatch:
    """Impute, standardise and soft-clip numbers, and add any missing-value indicators."""
    sizes, refuses = encoder.raw_shape(inputs.sizes), encoder.missing == "error"
    meaning = f"Unscaled numbers, with {'no' if refuses else 'NaN for'} missing values."
    batch = inputs.numbers("float64", sizes, meaning)
    step = sizes[1:] if is_varying(sizes) else sizes
    mean, std = (
        np.reshape(statistic, step).astype(float) for statistic in encoder.scaling(math.prod(step))
    )
    missing = batch.x.op("IsNaN")
    for sentinel in _sentinels(encoder.missing_values):
        missing = missing.op("Or", batch.x.op("Equal", np.float64(sentinel)))
    fill = np.float64("nan") if refuses else np.reshape(encoder.state.get("fill", mean), step)
    x = missing.op("Where", fill, batch.x)
    if encoder.clip and encoder.is_fitted:
        low, high = (np.reshape(bound, step).astype(float) for bound in encoder.usual_range)
        # x - x is NaN for a NaN or an infinity, which Max and Min need not pass on.
        x = x.op("Max", low).op("Min", high) + (x - x)
    x = (x - mean) / std
    if encoder.soft_clips:
        x /= _hypot_with_one(x / np.float64(SOFT_LIMIT))
    if encoder.missing == "flag":
        flagged = np.reshape(encoder.state.get("flagged", np.ones(step)), step).astype(float)
        x = x.op("Concat", missing.cast(np.float64) * flagged, axis=-1)
    return _finite_float32(GraphBatch(x, inputs.sizes, batch.lengths))


def _hypot_with_one(x: Value) -> Value:
    """Compute sqrt(1 + x ** 2), without squaring a number so large that it would overflow."""
    unit = x.op("Abs").op("Max", np.float64(1))
    first, second = x / unit, x.graph.op("Div", np.float64(1), unit)
    return unit * (first * first + second * second).op("Sqrt")


def _sentinels(values: list[float]) -> list[float]:
    """List the missing-value codes as written and, for one such as -999.9, as float32 has it."""
    return list(dict.fromkeys([*values, *(float(np.float32(v)) for v in values if v % 1)]))


def classes(encoder: Class, inputs: FeatureInputs) -> GraphBatch:
    """Encode each column of labels as an embedding index or a one-hot vector."""
    keys = list(encoder.labels) if isinstance(encoder.labels, dict) else [inputs.name]
    parts, start, names = [], 0, inputs.feature.columns or keys
    for name, labels in zip(names, encoder.vocabularies(), strict=True):
        meaning = f"One of {listed(labels, 3)}. Any other text is unknown."
        column = inputs.graph.column(name, "string", meaning, labels=labels)
        positions = _positions(column, labels).unsqueeze(1)
        if encoder.as_ == "index":
            parts.append(positions + start)
            start += len(labels) + 1
        else:
            parts.append(positions.op("Equal", list(range(len(labels)))).cast(np.float32))
    return GraphBatch(inputs.graph.join(parts, 1).shaped(inputs.sizes), inputs.sizes)


def label_set(encoder: LabelSet, inputs: FeatureInputs) -> GraphBatch:
    """Encode a padded list of labels as a multi-hot vector."""
    labels, graph = encoder.labels or [], inputs.graph
    meaning = f"Any of {listed(labels, 3)}, padded with empty texts. Any other text is ignored."
    facts = {"labels": labels, "separator": encoder.separator}
    items = graph.input(Port(inputs.name, "string", (VARYING,), meaning, facts))
    positions = _positions(items, labels)
    ones = positions.op("GreaterOrEqual", 0).cast(np.float32)
    # With a last column, in which the unknown labels and the padding land.
    shape = graph.join([positions.op("Shape", end=1), graph.op("Identity", [len(labels) + 1])], 0)
    flags = shape.op("ConstantOfShape").op(
        "ScatterElements", positions, ones, axis=1, reduction="max"
    )
    return GraphBatch(flags.op("Slice", [0], [len(labels)], [1]).shaped(inputs.sizes), inputs.sizes)


def _positions(column: Value, labels: list[str]) -> Value:
    """Look up labels' indices. ONNX compares text exactly, so common variants are listed too."""
    index = LabelIndex([canonical_label(label) for label in labels])
    found = {
        variant: position
        for label in labels
        for variant in _label_variants(label)
        if (position := index.find(canonical_label(variant))) is not None
    }
    return column.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=list(found),
        values_int64s=list(found.values()),
        default_int64=len(labels),
    )


def _label_variants(label: str) -> list[str]:
    """List the forms that a label often takes: in another case, padded, or as a float."""
    cases = [label.lower(), label.upper(), label.title()]
    return [label, canonical_label(label), *cases, f" {label}", f"{label} ", f"{label}.0"]


def tokens(encoder: Tokens, inputs: FeatureInputs) -> GraphBatch:
    """Take token indices, and describe how the caller must tokenize the text."""
    vocabulary = [encoder.normalize(token) for token in encoder.vocabulary or []]
    case = ", in lower case" if encoder.lowercase else ""
    units = "its characters" if encoder.unit == "character" else "the matches of `pattern`"
    text = "their text, joined by spaces," if len(inputs.feature.columns) > 1 else "the text"
    clauses = [f"Take {text} in NFKC form{case}, with ' for U+2019. Its tokens are {units}"]
    if encoder.max_length:
        clauses[0] += f", up to the first {encoder.max_length}"
    if encoder.word_features:
        clauses.append(
            "for each word w, as one step: w, 'shape ' + its shape, w[:3] + ' -', '- ' + w[-3:] "
            "and '-- ' + w[-2:]. A shape has u, l or d for each upper-case letter, other letter or "
            "digit of the original word, with repeats merged, and is cut to 6 characters"
        )
    if encoder.ngrams > 1:
        glue = "nothing" if encoder.unit == "character" else "spaces"
        clauses.append(f"longer runs of those, up to {encoder.ngrams}, joined by {glue}")
    if encoder.subwords:
        clauses.append(f"each <word>'s pieces of lengths {encoder.subwords}, led by #")
    return inputs.array(
        "int64",
        inputs.sizes,
        f"{', then '.join(clauses)}. Feed their positions in `vocabulary`, or {len(vocabulary)} "
        "for any other token.",
        **{key: getattr(encoder, key) for key in ("unit", "lowercase", "ngrams", "subwords")},
        pattern={
            "word": WORD,
            "whitespace": r"\S+",
            "wordpunct": WORDPUNCT,
            "character": r"[\s\S]",
        }[encoder.unit],
        vocabulary=vocabulary,
        **({"max_length": encoder.max_length} if encoder.max_length else {}),
    )


def tokenizer(encoder: Tokenizer, inputs: FeatureInputs) -> GraphBatch:
    """Take token ids, and include the definition of the tokenizer that makes them."""
    if encoder.texts == 2:
        text = "the pair of texts"
    else:
        text = "their text, joined by spaces" if len(inputs.feature.columns) > 1 else "the text"
    steps = {
        "stripped": not encoder.keep_spaces,
        "after `prompt`": encoder.prompt,
        "in lower case": encoder.lowercase,
        "with special tokens": True,
    }
    side = " at the start" if encoder.truncation == "start" else ""
    meaning = (
        f"The ids that `tokenizer`, the text of a tokenizer.json, gives for {text}: "
        f"{', '.join(step for step, applies in steps.items() if applies)}, unpadded and truncated "
        f"to {encoder.max_length}{side}, whatever that file sets."
    )
    if encoder.segments:
        meaning += " Each id is followed by its type id."
    if encoder.words:
        split = "white space" if encoder.words == "whitespace" else "white space and punctuation"
        meaning += (
            f" Split the text at {split} first, and join the words by spaces. Each word's tag is "
            "that of its first token. Feed a longer text as several overlapping ones."
        )
    facts = {"max_length": encoder.max_length, "tokenizer": encoder.definition}
    facts |= {"prompt": encoder.prompt} if encoder.prompt else {}
    return inputs.array("int64", inputs.sizes, meaning, **facts)


def date(encoder: Date, inputs: FeatureInputs) -> GraphBatch:
    """Take dates' features, and describe how the caller must compute them."""
    mean, std, varies = encoder.scaling(math.prod(inputs.sizes) // encoder.width)
    facts = {"periods": encoder.periods.tolist(), "varies": varies[:, -encoder.width :].tolist()}
    trend = ""
    if encoder.has_trend:
        facts |= {"mean": mean.tolist(), "std": std.tolist()}
        trend = f"({'t' if encoder.bounds else 's'} - `mean`) / `std`, then "
    meaning = (
        f"{encoder.width} values for each column, from s, its seconds since 1970: {trend}the sine "
        "of 2 pi s / p for each p in `periods`, then the cosines; each times its flag in `varies`. "
        "All 0 for a missing value."
    )
    if encoder.bounds:
        facts |= {"low": encoder.bounds[0].tolist(), "high": encoder.bounds[1].tolist()}
        meaning += (
            " t is s, less the most by which any of the row's dates passes its `high`, and then "
            "clipped to `low`..`high`."
        )
    batch = inputs.array("float32", inputs.sizes, meaning, **facts)
    return _finite_float32(batch)


def image(encoder: Image, inputs: FeatureInputs) -> GraphBatch:
    """Take preprocessed pixels, and describe how the caller must prepare them."""
    facts = {key: getattr(encoder, key) for key in ("color", "fit", "mean", "std")}
    facts |= {"crop_share": encoder.crop_share, "resampling": encoder.resampling}
    share = f", crop_share: {encoder.crop_share}" if encoder.crop_share else ""
    if encoder.resize:
        facts["resize"], share = encoder.resize, f", resize: {encoder.resize}"
    scaling = "."
    if np.any(encoder.mean) or np.any(np.not_equal(encoder.std, 1)):
        scaling = f", then minus {encoder.mean} and divided by {encoder.std}, by channel."
    white = encoder.range or 255
    arrays = "" if white == 255 else f" (an array's by {white:g})"
    meaning = (
        f"Images in {encoder.color}, brought to this size (fit: {encoder.fit}{share}, "
        f"{encoder.resampling}), channels first. Pixels divided by 255{arrays}{scaling}"
    )
    return _finite_float32(inputs.array("float32", inputs.sizes, meaning, range=white, **facts))


def audio(encoder: Audio, inputs: FeatureInputs) -> GraphBatch:
    """Take a log-mel spectrogram, and describe how the caller must compute it."""
    facts = {key: getattr(encoder, key) for key in ("rate", "window", "hop", "mels", "padding")}
    meaning = (
        "Whisper's log-mel features, transposed, and not padded to 30 seconds. Of mono samples "
        "at `rate`, then `padding` seconds of zeros, take a centred Hann `window` every `hop`, and "
        "its power in `mels` Slaney bands. "
        "Take log10 of that or of 1e-10, at most 8 below the peak. Add 4, and divide by 4."
    )
    return _finite_float32(inputs.array("float32", inputs.sizes, meaning, **facts))


ENCODERS: dict[type[Encoder], Callable[[Any, FeatureInputs], GraphBatch]] = {
    Plain: plain,
    Number: number,
    Class: classes,
    LabelSet: label_set,
    Tokens: tokens,
    Tokenizer: tokenizer,
    Date: date,
    Image: image,
    Audio: audio,
}


def encoded(graph: Graph, feature: Feature) -> GraphBatch:
    """Declare a feature's inputs, and return the encoded values that the network reads."""
    return ENCODERS[type(feature.encoder)](feature.encoder, FeatureInputs(graph, feature))
