"""Notices belong to the call, and one policy makes them errors."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import netcli
from netcli.notices import listening, notify, refusing_notices
from tests.shell import write

GIVEN = "input: {columns: [a, b]}\nlayers: [{type: linear, weight: [[1, 2]]}]"
RANDOM = "input: {columns: [a, b]}\nlayers: [1]"
FILLING = GIVEN.replace("b]}", "b], encoder: {type: number, mean: 0, std: 1}}")
TABLE = "a,b\n1,2\n3,4\n"


@pytest.mark.parametrize(
    ("spec", "table", "notice"),
    [
        (RANDOM, TABLE, "still random"),
        (GIVEN, f"Sales by month\n\n{TABLE}", "above the table"),
        (GIVEN, f"{TABLE},\n5,6\n", "empty row"),
        (FILLING, f"{TABLE}5,\n", "missing value"),
    ],
    ids=["weights", "title", "rows", "cells"],
)
def test_every_notice_is_an_error_when_strict(cli, capsys, spec, table, notice):
    cli(["init", write("net.yaml", spec)])
    write("x.csv", table)
    assert notice in cli("run net.safetensors x.csv").stderr
    for output in ("", "-o out.csv", "--format jsonl"):
        assert notice in cli.error(f"run net.safetensors x.csv --strict {output}")
    netcli.predict("net.safetensors", "x.csv")
    assert notice in capsys.readouterr().err
    with pytest.raises(netcli.NetcliError, match=notice):
        netcli.predict("net.safetensors", "x.csv", strict=True)


def test_strict_covers_a_value_and_passes_clean_data(cli):
    cli(["init", write("net.yaml", RANDOM)])
    assert "still random" in cli.error("run net.safetensors --value [1,2] --strict")
    write("net.yaml", GIVEN), write("x.csv", "id,a,b\n=1+1,1,2\n")
    assert cli("run net.yaml x.csv --keep id --strict").stdout == "id,output_0\n'=1+1,5\n"


def test_a_refusal_cannot_be_swallowed():
    with (
        pytest.raises(netcli.NetcliError, match="odd"),
        refusing_notices(True),
        suppress(netcli.NetcliError),
    ):
        notify("odd.")


def test_threads_hear_only_their_own_notices():
    together = threading.Barrier(2)

    def call(name):
        heard = []
        with listening(heard.append):
            together.wait()
            notify(name)
            together.wait()
        return heard

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call, "ab")) == [["a"], ["b"]]


def test_what_many_columns_share_takes_one_notice():
    names = list("abcdef")
    encoder = {"type": "number", "mean": 0, "std": 1}
    layer = {"type": "linear", "weight": [[1] * 6]}
    spec = {"input": {"columns": names, "encoder": encoder}, "layers": [layer]}
    table = {name: [None] * gaps + [1.0] * (7 - gaps) for gaps, name in enumerate(names, 1)}
    with listening((heard := []).append):
        netcli.predict(spec, table)
    (notice,) = heard
    assert notice.startswith("data: 21 ")
    assert notice.endswith('in 6 columns: "f" (6), "e" (5), "d" (4), "c" (3) and 2 more.')
