"""Pipes that pause, files that change, and files that are compressed."""

import bz2
import gzip
import lzma
import os
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from netcli.data.opening import open_source
from netcli.errors import NetcliError
from tests.data.reading import numbers
from tests.shell import posix_only

ROWS = np.arange(60_000.0).reshape(-1, 2)
SAVE = {
    "csv": lambda path, rows: np.savetxt(path, rows, "%05d", ",", header="a,b", comments=""),
    "jsonl": lambda path, rows: np.savetxt(path, rows, '{"a": %5d, "b": %5d}'),
    "npy": np.save,
    "f.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "parquet": lambda path, rows: parquet.write_table(
        pa.table(list(rows.T), ["a", "b"]), path, 500
    ),
}


@pytest.fixture
def short_reads(monkeypatch):
    monkeypatch.setattr("netcli.data.streams.CHUNK_BYTES", 4096)
    monkeypatch.setattr("netcli.data.stored_arrays._SLAB_BYTES", 10_000)
    for module in ("text.blocks", "formats.json", "memory", "formats.parquet"):
        monkeypatch.setattr(f"netcli.data.{module}.BATCH_BYTES", 8192)


@posix_only
def test_non_blocking_input_is_read_to_its_end(monkeypatch):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)

    def feed():
        for piece in (b"a,b\n1,", b"2\n3,4\n", b"5,6\n"):
            time.sleep(0.02)
            os.write(writer, piece)
        os.close(writer)

    threading.Thread(target=feed).start()
    with os.fdopen(reader) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert numbers(open_source(Path("-"))) == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("suffix", SAVE)
@pytest.mark.parametrize(
    "change", ["cut", "rewritten", pytest.param("renamed over", marks=posix_only)]
)
def test_a_file_that_changes_is_refused_or_read_as_it_was(tmp_path, short_reads, suffix, change):
    path, other = tmp_path / f"d.{suffix}", tmp_path / f"other.{suffix}"
    SAVE[suffix](path, ROWS[:5000])
    SAVE[suffix](other, ROWS[5000:10_000])
    os.utime(path, (0, 0))
    batches = open_source(path).batches([0, 1])
    first = next(batches)
    if change == "renamed over":
        other.replace(path)
        rows = np.concatenate([batch.numbers([0, 1]) for batch in (first, *batches)])
        assert np.array_equal(rows, ROWS[:5000])
        return
    path.write_bytes(b"" if change == "cut" else other.read_bytes())
    assert np.array_equal(first.numbers([0, 1]), ROWS[: first.rows])
    with pytest.raises(NetcliError, match="changed while it was being read"):
        list(batches)


@pytest.mark.parametrize("shape", [(7,), (3000, 3), (500, 3, 4)])
def test_fortran_order_across_slabs(tmp_path, short_reads, shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    np.save(tmp_path / "x.npy", np.asfortranarray(array))
    assert numbers(open_source(tmp_path / "x.npy")) == array.reshape(len(array), -1).tolist()


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_tables(either, module):
    data = module.compress(b"a,b\n1,2\n") + module.compress(b"3,4\n")
    assert numbers(either(data)) == [[1, 2], [3, 4]]
    with pytest.raises(NetcliError, match="damaged"):
        numbers(either(data[:-9]))


def test_no_room_for_a_temporary_copy(table, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(NetcliError, match=r"temporary copy of .*x\.npy\.gz.*Set TMPDIR"):
        table(gzip.compress(b"\x93NUMPY"), name="x.npy.gz")


def test_a_cached_table_keeps_its_options_and_its_folder(table, tmp_path):
    source = table("a;b\n1,5;x\n2,5;y\n", rereadable=True, decimal=",")
    assert (source.is_cached, source.options.decimal, source.folder) == (True, ",", tmp_path)
    assert numbers(source, [0]) == numbers(source, [0]) == [[1.5], [2.5]]
