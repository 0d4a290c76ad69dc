"""Small files that expand to nothing but blanks."""

import bz2
import gzip
import lzma

import pytest

from netcli.errors import NetcliError
from tests.data.reading import numbers
from tests.data.workbooks import zipped

STARTS = {
    "t.csv": b"a,b\n1,2\n",
    "t.txt": b"",
    "t.jsonl": b'{"a": 1}\n',
    "t.arff": b"@relation r\n@attribute a real\n@attribute b real\n@data\n1,2\n",
}


@pytest.mark.parametrize("name", STARTS)
def test_a_run_of_blank_lines_has_a_limit(table, monkeypatch, name):
    monkeypatch.setattr("netcli.data.streams.MAX_BLANK_LINES", 100_000)
    with pytest.raises(NetcliError, match=r"100,000 lines .* blank"):
        numbers(table(gzip.compress(STARTS[name] + b"\n" * 600_000), name=f"{name}.gz"))


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, lambda data: zipped({"t": data})])
def test_a_run_of_delimiters_has_a_limit(either, monkeypatch, pack):
    monkeypatch.setattr("netcli.data.streams.MAX_BLANK_BYTES", 100_000)
    with pytest.raises(NetcliError, match="blank, which is the limit"):
        numbers(either(pack(b"a,b\n1,2\n" + b" ,\t,\r\n" * 100_000)))


def test_the_empty_rows_of_a_whole_sheet_are_skipped(table):
    assert numbers(table(b"a,b\n" + b"1,2\n" * 9 + b",\n" * 1_048_566)) == [[1, 2]] * 9
