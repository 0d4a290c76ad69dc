"""Synthetic data for each kind of model, and the libraries that read and write each format best."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from PIL import Image

PARTS = 200
WORDS, STEPS, DAYS = 20, 200, 500  # In a text, a sequence and a series.


def table(rows, random):
    """Twelve numeric features (one with missing values), four categorical, and two targets."""
    numbers = random.standard_normal((rows, 12))
    columns = {f"x{at}": (10 ** (at % 4) * own).round(3) for at, own in enumerate(numbers.T)}
    columns["x11"] = np.where(random.random(rows) < 0.05, np.nan, columns["x11"])
    signal = numbers[:, 0] * numbers[:, 1] + np.sin(numbers[:, 2]) + random.normal(0, 0.3, rows)
    for count in (2, 5, 12, 40):
        codes = random.integers(count, size=rows)
        columns[f"kind{count}"] = np.char.add("type ", codes.astype(str))
        signal += random.normal(0, 0.5, count)[codes]
    amount = (50 + 10 * numbers[:, 3] + 5 * signal).round(2)
    return pandas.DataFrame(columns | {"amount": amount, "label": _labels(signal)})


def array(rows, random):
    """Sixty-four numbers and a class."""
    numbers = random.standard_normal((rows, 64), np.float32)
    return pandas.DataFrame(numbers).assign(label=np.float32(numbers[:, :4].argmax(axis=1)))


def texts(rows, random):
    """Words of a made-up language, as frequent as Zipf's law has them."""
    syllables = [first + second for first in "bdgklmnprst" for second in "aeiou"]
    words = np.array(["".join(random.choice(syllables, 1 + at % 4)) for at in range(20_000)])
    chosen = random.zipf(1.2, (rows, WORDS)) % len(words)
    signal = random.standard_normal(len(words))[chosen].sum(axis=1)
    return pandas.DataFrame({"text": list(map(" ".join, words[chosen])), "label": _labels(signal)})


def sequences(rows, random):
    lengths = random.integers(STEPS // 2, 3 * STEPS // 2, rows)
    walks = [random.standard_normal(length).cumsum().round(2) for length in lengths]
    return pandas.DataFrame({"walk": walks, "label": _labels([walk[-1] for walk in walks])})


def series(rows, random):
    """Daily sales of some stores, with a weekly season."""
    store, day = np.divmod(np.arange(rows), DAYS)
    level = random.uniform(20, 200, store.max() + 1)[store]
    units = level * (1 + 0.3 * np.sin(2 * np.pi * day / 7) + random.normal(0, 0.1, rows))
    dates = (np.datetime64("2022-01-01") + day).astype(str)
    stores = np.char.add("store ", store.astype(str))
    return pandas.DataFrame({"date": dates, "store": stores, "units": units.round(1)})


def photos(rows, random):
    """Smooth blotches of colour, 256 by 192."""
    coarse = random.integers(256, size=(rows, 12, 16, 3), dtype=np.uint8)
    images = [Image.fromarray(own).resize((256, 192), Image.Resampling.BICUBIC) for own in coarse]
    return pandas.DataFrame({"image": images, "label": _labels(coarse[..., 0].mean(axis=(1, 2)))})


def _labels(signal):
    return np.array(["low", "middle", "high"])[np.digitize(signal, np.quantile(signal, [0.4, 0.8]))]


class Kind(NamedTuple):
    make: Callable
    rows: dict[str, int]  # For each size.
    formats: tuple[str, ...]  # Every job is timed on the first.
    draft: dict  # The options of `new`.
    steps: int = 1  # In a row, on average. A word makes several tokens.


def _sizes(small, large):
    return {"small": small, "large": large}


_LABEL = {"target": ["label"]}
_TABLE_FORMATS = ("csv", "csv.gz", "parts", "jsonl", "parquet", "xlsx")
_FORECAST = {"target": ["units"], "time": "date", "group": "store", "horizon": 14}
KINDS = {
    "table": Kind(table, _sizes(1000, 100_000), _TABLE_FORMATS, _LABEL | {"ignore": ["amount"]}),
    "heads": Kind(table, _sizes(1000, 100_000), ("csv",), {"target": ["label", "amount"]}),
    "array": Kind(array, _sizes(1000, 100_000), ("npy",), {"target": ["65"]}),
    "text": Kind(texts, _sizes(500, 50_000), ("csv",), _LABEL | {"pretrained": "none"}, 10 * WORDS),
    "sequences": Kind(sequences, _sizes(100, 5000), ("jsonl",), _LABEL, STEPS),
    "series": Kind(series, _sizes(1000, 100_000), ("csv",), _FORECAST),
    "photo": Kind(photos, _sizes(60, 2000), ("images",), {"pretrained": "none"}),
    # Ten times a usual size would take minutes for each job, nearly all of it in the backbone.
    "resnet": Kind(photos, _sizes(20, 120), ("images",), {"pretrained": "resnet18"}),
    "minilm": Kind(texts, _sizes(60, 400), ("csv",), _LABEL | {"pretrained": "minilm"}, 2 * WORDS),
}


def _write_parts(frame, folder):
    folder.mkdir()
    for at, rows in enumerate(np.array_split(np.arange(len(frame)), PARTS)):
        frame.iloc[rows].to_csv(folder / f"{at:03}.csv", index=False)


def _write_images(frame, folder):
    for at, (image, label) in enumerate(frame.itertuples(index=False)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / label / f"{at}.jpg")


def _write_gzip(frame, path):
    path.write_bytes(gzip.compress(frame.to_csv(index=False).encode(), 1))


def _read_each(read):
    return lambda folder: [read(path) for path in Path(folder).rglob("*.*")]


class Format(NamedTuple):
    write: Callable
    read: Callable
    library: str  # What a script must import to read it.
    most_rows: int = 10**9


FORMATS = {
    "csv": Format(lambda x, path: x.to_csv(path, index=False), pa.csv.read_csv, "pyarrow.csv"),
    "csv.gz": Format(_write_gzip, pa.csv.read_csv, "pyarrow.csv"),
    "parts": Format(_write_parts, _read_each(pa.csv.read_csv), "pyarrow.csv"),
    "jsonl": Format(
        lambda x, path: x.to_json(path, orient="records", lines=True),
        pa.json.read_json,
        "pyarrow.json",
    ),
    "parquet": Format(pandas.DataFrame.to_parquet, pa.parquet.read_table, "pyarrow.parquet"),
    "xlsx": Format(
        lambda x, path: x.to_excel(path, index=False),
        lambda path: pandas.read_excel(path, engine="calamine"),
        "python_calamine",
        most_rows=20_000,
    ),
    "npy": Format(lambda x, path: np.save(path, np.ascontiguousarray(x)), np.load, "numpy"),
    "images": Format(
        _write_images, _read_each(lambda path: Image.open(path).load()), "PIL.JpegImagePlugin"
    ),
}
# Each writes a frame of predictions.
OUTPUTS = {
    "csv": lambda x, path: pa.csv.write_csv(pa.table(x), path),
    "jsonl": FORMATS["jsonl"].write,
    "npy": FORMATS["npy"].write,
}
