from functools import partial

import pytest

from tests.data.reading import from_file, from_pipe


@pytest.fixture
def table(tmp_path):
    """Opens text or bytes as a file."""
    return partial(from_file, tmp_path)


@pytest.fixture(params=["file", "pipe"])
def either(request, table):
    """Opens text or bytes as a file, and again as a pipe."""
    return table if request.param == "file" else from_pipe


@pytest.fixture
def small_batches(monkeypatch):
    """A few rows make a batch, so that short files cross every kind of boundary."""
    monkeypatch.setattr("netcli.data.streams.CHUNK_BYTES", 61)
    monkeypatch.setattr("netcli.data.text.blocks.BATCH_BYTES", 32)
    monkeypatch.setattr("netcli.data.formats.json.BATCH_BYTES", 32)
    monkeypatch.setattr("netcli.data.memory.BATCH_BYTES", 64)
    monkeypatch.setattr("netcli.data.formats.parquet.BATCH_BYTES", 64)
