"""Public data read as it is, against Python's csv module, and large files under a memory cap."""

import csv
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from netcli.data.opening import open_source
from tests.data.reading import batches, dates, expecting, numbers, texts

pytestmark = pytest.mark.reference

# File: the target's name (None where there is no header), the delimiter, and lines of title.
TABLES = {
    "tables/AirQualityUCI.csv": ("C6H6(GT)", ";", 0),
    "tables/Telco-Customer-Churn.csv": ("Churn", ",", 0),
    "tables/abalone.data": (None, ",", 0),
    "tables/adult.data": (None, ",", 0),
    "tables/adult.test": (None, ",", 1),
    "tables/ames.csv": ("SalePrice", ",", 0),
    "tables/bank-full.csv": ("y", ";", 0),
    "tables/hour.csv": ("cnt", ",", 0),
    "tables/housing.csv": ("median_house_value", ",", 0),
    "tables/iris.data": (None, ",", 0),
    "tables/letter-recognition.data": (None, ",", 0),
    "tables/mpg.csv": ("mpg", ",", 0),
    "tables/penguins_raw.csv": ("Species", ",", 0),
    "tables/titanic-test.csv": ("Survived", ",", 0),
    "tables/titanic-train.csv": ("Survived", ",", 0),
    "tables/winequality-white.csv": ("quality", ";", 0),
    "text/banking77-test.csv": ("category", ",", 0),
    "text/banking77-train.csv": ("category", ",", 0),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_read_as_the_csv_module_reads_them(public_data, name):
    target, delimiter, titles = TABLES[name]
    with (public_data / name).open(newline="", encoding="utf-8") as file:
        is_padded = "adult" in name  # A space follows each comma.
        rows = list(csv.reader(file, delimiter=delimiter, skipinitialspace=is_padded))
    rows = [row for row in rows[titles:] if any(row)]
    header = [cell for cell in rows.pop(0) if cell] if target else None
    rows = [row[: len(header or row)] for row in rows]

    source = open_source(public_data / name, expected=expecting(*filter(None, [target])))
    assert (source.names, texts(source)) == (header, rows)
    for column, cells in enumerate(zip(*rows, strict=True)):
        try:
            values = [[None if c in ("", "NA", "?") else float(c.replace(",", "."))] for c in cells]
        except ValueError:
            continue
        assert numbers(source, [column]) == values


def test_day_first_dates(public_data):
    moments, order = dates(open_source(public_data / "tables/AirQualityUCI.csv"))
    assert (moments[0], moments[-1]) == ("2004-03-10T00:00:00", "2005-04-04T00:00:00")
    assert order == "day_first"


def test_csv_spectrum(public_data):
    paths = sorted((public_data / "csv-spectrum/csvs").glob("*.csv"))
    assert paths
    for path in paths:
        source = open_source(path)
        (batch,) = batches(source)
        columns = [batch.verbatim(column).to_pylist() for column in range(source.width)]
        records = [dict(zip(source.names, row, strict=True)) for row in zip(*columns, strict=True)]
        reference = path.parent.parent / "json" / f"{path.stem}.json"
        assert records == json.loads(reference.read_bytes())


@pytest.mark.parametrize("width", [16, 784])
@pytest.mark.parametrize("suffix", ["csv", "npy", "parquet"])
def test_files_larger_than_the_data_segment_stream(tmp_path, suffix, width):
    part, copies = np.random.default_rng(0).random((500_000 // width, width)), 110
    path = tmp_path / f"large.{suffix}"
    if suffix == "npy":
        np.save(path, np.tile(part, (copies, 1)))
    elif suffix == "csv":
        path.write_text("".join(",".join(map(repr, row)) + "\n" for row in part.tolist()) * 45)
        copies = 45
    else:
        table = pa.table({f"c{index}": part[:, index] for index in range(width)})
        parquet.write_table(pa.concat_tables([table] * copies), path, use_dictionary=False)
    script = """if True:
        import sys
        from pathlib import Path
        from netcli.data.opening import open_source
        source = open_source(Path(sys.argv[1]), rereadable=True)
        columns = range(source.width)
        print(sum(batch.numbers(columns).sum() for batch in source.batches(columns)))
    """
    capped = 'ulimit -d 400000; OPENBLAS_NUM_THREADS=1 exec "$@"'
    command = ["sh", "-c", capped, "sh", sys.executable, "-c", script, path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    path.unlink()
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(copies * part.sum())
