"""A line that is written to a pipe is answered without waiting for more."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from queue import SimpleQueue

import pytest

from netcli.data.opening import open_source
from netcli.data.source import ReadOptions
from netcli.data.streams import pipe_chunks
from netcli.errors import NetcliError
from tests.data.reading import expecting
from tests.shell import NETCLI

LONG_ENOUGH = 60  # Seconds. Only a failure takes them.


@pytest.fixture
def conversation(monkeypatch):
    """Writes pieces to standard input one at a time, and gives the rows that each sets free."""
    monkeypatch.setattr("netcli.data.streams._FILL_TIMEOUT", 0.001)

    def converse(pieces, expected, **options):
        reader, writer = os.pipe()
        batches, is_waiting = SimpleQueue(), threading.Semaphore(0)
        watch_for_waiting(monkeypatch, pieces, is_waiting)

        def read():
            try:
                source = open_source(Path("-"), ReadOptions(**options), expected)
                for batch in source.batches(range(source.width)):
                    batches.put(batch.numbers(range(source.width)).tolist())
            finally:
                is_waiting.release()

        def rows_so_far():
            assert is_waiting.acquire(timeout=LONG_ENOUGH)
            return [row for _ in range(batches.qsize()) for row in batches.get()]

        with os.fdopen(reader) as stdin, ThreadPoolExecutor(1) as thread:
            monkeypatch.setattr("sys.stdin", stdin)
            reading, freed = thread.submit(read), []
            with os.fdopen(writer, "wb", buffering=0) as pipe:
                for piece in pieces:
                    pipe.write(piece.encode())
                    freed.append(rows_so_far())
            reading.result()
            return [*freed, rows_so_far()]

    return converse


def watch_for_waiting(monkeypatch, pieces, is_waiting):
    """Signal when the reader has dealt with a whole piece, and asks for more."""
    ends = set(accumulate(map(len, pieces)))

    def watched(file, size):
        count = 0
        for chunk, is_paused in pipe_chunks(file, size):
            yield chunk, is_paused
            count += len(chunk)
            if is_paused and count in ends:
                is_waiting.release()

    monkeypatch.setattr("netcli.data.streams.pipe_chunks", watched)


A_B, PAIR, ONE = expecting("a", "b"), expecting(layouts=["nn"]), expecting("a")


@pytest.mark.parametrize(
    ("pieces", "expected", "options", "freed"),
    [
        (["a,b\n", "1,2\n", "3,4\n5,6\n"], A_B, {}, [[], [[1, 2]], [[3, 4], [5, 6]], []]),
        (["a,b\r\n1,", "2\r", "\n3,4"], A_B, {}, [[], [], [[1, 2]], [[3, 4]]]),
        (['a,b\n1,"2\n', '"\n'], A_B, {}, [[], [[1, 2]], []]),
        (["Sales\n", "a;b\n", "1,5;2\n"], A_B, {}, [[], [], [[1.5, 2]], []]),
        (["5,2\n", "3,4\n"], PAIR, {}, [[[5, 2]], [[3, 4]], []]),
        (["5 2\n", "3  4\n"], PAIR, {}, [[[5, 2]], [[3, 4]], []]),
        (["a\n", "1\r\n", "2\n", "\n"], ONE, {}, [[], [[1]], [[2]], [], []]),
        (["a,b\n", "m,s\n", "1,2\n"], A_B, {"header_rows": 2}, [[], [], [[1, 2]], []]),
        (["a,b\n1,2\n", "3,4\n", "4,6\n"], A_B, {"totals": True}, [[], [[1, 2]], [[3, 4]], []]),
        (['a,b\n1,"[2,3]"\n', '4,"[5,6]"\n'], A_B, {}, [[[1, 2, 3]], [[4, 5, 6]], []]),
        (['{"a": 1, "b": 2}\n{"a"', ': 3, "b": 4}\n'], A_B, {}, [[[1, 2]], [[3, 4]], []]),
        (["[1, 2]\n", "[3, 4]\n"], PAIR, {}, [[[1, 2]], [[3, 4]], []]),
    ],
)  # fmt: skip
def test_each_whole_row_is_given_at_once(conversation, pieces, expected, options, freed):
    assert conversation(pieces, expected, **options) == freed


@pytest.mark.parametrize("size", [3, 4, 8])
def test_a_pause_at_the_very_end_of_a_chunk(conversation, monkeypatch, size):
    monkeypatch.setattr("netcli.data.streams.CHUNK_BYTES", size)
    assert conversation(["a,b\n1,2\n", "3,4\n"], A_B) == [[[1, 2]], [[3, 4]], []]


def test_totals_are_still_refused_at_the_end(conversation):
    with pytest.raises(NetcliError, match="totals"):
        conversation(["a,b\n1,2\n3,4\n5,7\n9,13\n"], A_B)


@pytest.mark.parametrize(
    ("lines", "format"),
    [(["0.5,0.8\n", "1,0\n", "2,2\n"], "csv"), (["[0.5, 0.8]\n", "[1, 0]\n", "[2, 2]\n"], "jsonl")],
)
def test_a_running_command_answers_line_by_line(cli, lines, format):
    cli("init specs/fixed_weights.yaml")
    run = ["run", "fixed_weights.safetensors", "--format", format]
    *header, _, _, _ = whole = cli(run, input="".join(lines)).stdout.splitlines(keepends=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*NETCLI, *run], **pipes) as process:
        watchdog = threading.Timer(LONG_ENOUGH, process.kill)
        watchdog.start()
        answers = []
        for line in lines:
            process.stdin.write(line)
            answers += [process.stdout.readline() for _ in range(1 if answers else len(header) + 1)]
        watchdog.cancel()
    assert (process.returncode, answers[: len(header)]) == (0, header)
    for ours, theirs in zip(answers[len(header) :], whole[len(header) :], strict=True):
        assert values_of(ours) == pytest.approx(values_of(theirs), rel=1e-5)


def values_of(line):
    return json.loads(line)["output"] if line.startswith("{") else json.loads(f"[{line}]")
