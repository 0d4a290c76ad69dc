"""`netcli serve` beside CatBoost behind FastAPI, with 8 clients that send single rows on loopback.

    NETCLI_DATA=FOLDER python -m benchmarks.serving [TABLE ...]

The models are those of benchmarks.drafted. CatBoost has two endpoints: the usual one, which makes a
data frame of the row on a thread, and its quickest, which passes a list on the event loop. The
clients share the machine with the server, so they are as light as they can be.
"""

import asyncio
import io
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.drafted import Contest
from benchmarks.processes import ENVIRONMENT, NETCLI, run, scratch_folder
from benchmarks.timing import interleaved, print_table

TABLES = ("adult", "Telco", "ames", "housing")
CLIENTS = 8
TIMED_ROWS, COMPARED_ROWS = 800, 10_000
TOLERANCE = 1e-5
FASTAPI = """
import catboost, fastapi, pandas, socket, sys, uvicorn
model, app = catboost.CatBoost().load_model(sys.argv[1]), fastapi.FastAPI()
names = model.feature_names_
kind = "Probability" if len(model.classes_) else "RawFormulaVal"

@app.post("/frame")
def by_frame(row: dict):
    return {"prediction": model.predict(pandas.DataFrame([row]), kind, thread_count=1)[0].tolist()}

@app.post("/list")
async def by_list(row: dict):
    values = [row[name] for name in names]
    return {"prediction": model.predict(values, kind, thread_count=1).tolist()}

listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"Serving on :{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
"""


@contextmanager
def serving(*command):
    """The port of a server that names it in its first line."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        try:
            yield int(process.stderr.readline().rpartition(":")[2])
        finally:
            process.terminate()


def replies(port, path, bodies):
    """Each client keeps its connection, and sends a row as soon as its last one is answered."""
    found, waiting = [None] * len(bodies), enumerate(bodies)
    start = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for at, body in waiting:
            writer.write(f"{start}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            found[at] = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(found[at])
        writer.close()

    async def together():
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    asyncio.run(together())
    return found


def largest_difference(ours, theirs):
    """Differences are relative to each column's largest prediction. Labels must be equal."""
    ours, theirs = (pd.json_normalize(list(map(json.loads, lines))) for lines in (ours, theirs))
    numeric = list(theirs.select_dtypes("number"))
    pd.testing.assert_frame_equal(ours.drop(columns=numeric), theirs.drop(columns=numeric))
    return float(
        ((ours[numeric] - theirs[numeric]).abs() / theirs[numeric].abs().max()).max().max()
    )


def results(contest):
    rows = contest.rows.iloc[np.arange(COMPARED_ROWS) % len(contest.rows)]
    rows.to_csv("rows.csv", index=False)
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    bodies = list(map(json.dumps, records))
    with (
        serving(NETCLI, "serve", contest.model, "--port", "0") as ours,
        serving(sys.executable, "-c", FASTAPI, contest.trees) as theirs,
    ):
        ends = {
            "netcli": (ours, "/predict"),
            "frame": (theirs, "/frame"),
            "list": (theirs, "/list"),
        }
        clients = {name: partial(replies, *end, bodies[:TIMED_ROWS]) for name, end in ends.items()}
        times = interleaved(clients, 0, rounds=3)
        served = replies(ours, "/predict", bodies)
    printed = run(NETCLI, "run", contest.model, "rows.csv", "--format", "jsonl")
    if (difference := largest_difference(served, io.StringIO(printed))) > TOLERANCE:
        raise RuntimeError(f"{contest.name}: serve and run differ by {difference:.1e}")
    rates = {name: f"{TIMED_ROWS / seconds:,.0f}" for name, seconds in times.items()}
    peers = (f"{rates[name]} ({times[name] / times['netcli']:.2f}x)" for name in ("frame", "list"))
    return contest.name, rates["netcli"], *peers, f"{difference:.1e}"


def main():
    header = ["Requests a second", "netcli", "CatBoost, a frame", "CatBoost, a list"]
    header.append(f"Largest difference from `run`, {COMPARED_ROWS:,} rows")
    with scratch_folder():
        print_table(header, (results(Contest(name)) for name in sys.argv[1:] or TABLES))


if __name__ == "__main__":
    main()
