"""Start-up, streaming a large table, and batch inference."""

import sys
from dataclasses import replace

import numpy as np

import netcli
from benchmarks.dense import NETS, module_of, name_of, random_data, spec_of
from benchmarks.processes import (
    NETCLI,
    calling,
    megabytes,
    scratch_folder,
    seconds_and_bytes,
    write_csv,
)
from benchmarks.timing import against, duration, interleaved, print_table

SMALL = NETS[0][0]
PANDAS_AND_PYTORCH = """
import pandas, torch
from torch import nn
net = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
x = torch.tensor(pandas.read_csv("large.csv", dtype="float32").to_numpy())
with torch.inference_mode():
    p = torch.cat([net(batch).softmax(1) for batch in x.split(8192)]).numpy()
table = pandas.DataFrame(p).add_prefix("p_")
table.insert(0, "prediction", p.argmax(1))
table.to_csv("theirs.csv", index=False)
"""


def start_up():
    rows = random_data(SMALL, 100)[0]
    np.save("small.npy", rows)
    commands = {
        "`netcli --help`": ["--help"],
        "`netcli run`, 100 rows of NPY": ["run", "model", "small.npy"],
        "`netcli run`, 100 rows of CSV": ["run", "model", write_csv("small.csv", rows)],
    }
    contestants = {name: calling(NETCLI, *arguments) for name, arguments in commands.items()}
    times = interleaved(contestants | {"numpy": calling(sys.executable, "-c", "import numpy")})
    for name in commands:
        yield name, duration(times[name]), f"{times[name] / times['numpy']:.2f}x"


def streaming():
    rows = random_data(SMALL, 100_000)[0]
    ours = [NETCLI, "run", "model", "large.csv", "-o", "ours.csv"]
    theirs = [sys.executable, "-c", PANDAS_AND_PYTORCH]
    for repeats in (1, 10, 100):
        write_csv("large.csv", rows, repeats)
        seconds, peak = seconds_and_bytes(*ours)
        peer = "", ""
        if repeats == 10:
            times = interleaved({"netcli": calling(*ours), "script": calling(*theirs)}, 0, rounds=3)
            seconds = times["netcli"]
            peer = against(times, "script"), megabytes(seconds_and_bytes(*theirs)[1])
        yield f"{repeats * len(rows):,}", duration(seconds), megabytes(peak), *peer


def inference(sizes):
    """From an NPY file to probabilities in memory. The peers run at their best batch size."""
    import onnxruntime
    import torch

    rows = 200_000 if sizes == SMALL else 20_000
    np.save("x.npy", random_data(sizes, rows)[0])
    model, module = netcli.initialize(spec_of(sizes)), module_of(sizes)
    model = replace(model, unlearned=())  # Random weights are as fast as any, and need no notice.
    netcli.export_onnx(model, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")

    def batches(size):
        x = np.load("x.npy", mmap_mode="c")
        return (x[start : start + size] for start in range(0, rows, size))

    @torch.inference_mode()
    def pytorch(size):
        return torch.cat([module(torch.from_numpy(x)).softmax(1) for x in batches(size)])

    def onnx(size):
        (feed,) = session.get_inputs()
        dtype = np.float64 if "double" in feed.type else np.float32
        return [
            session.run(["probabilities"], {feed.name: x.astype(dtype, copy=False)})
            for x in batches(size)
        ]

    def at_its_best(peer):
        times = interleaved(
            {size: lambda size=size: peer(size) for size in (512, 2048, 8192)}, 0, 3
        )
        return lambda: peer(min(times, key=times.get))

    contestants = {"PyTorch": at_its_best(pytorch), "ONNX Runtime": at_its_best(onnx)}
    times = interleaved({"netcli": lambda: netcli.predict(model, "x.npy")} | contestants)
    peers = (against(times, peer) for peer in contestants)
    return name_of(sizes), f"{rows:,}", duration(times["netcli"]), *peers


def main():
    with scratch_folder():
        netcli.save(netcli.initialize(spec_of(SMALL)), "model")
        print_table(["Command", "Time", "Against `import numpy`"], start_up())
        header = [
            "Rows of 16 columns, CSV to CSV",
            "netcli",
            "Memory",
            "pandas + PyTorch",
            "Memory",
        ]
        print_table(header, streaming())
        header = ["Inference", "Rows", "netcli", "PyTorch", "ONNX Runtime"]
        print_table(header, (inference(sizes) for sizes, _ in NETS))


if __name__ == "__main__":
    main()
