"""How time and memory grow with the job, and what sharing the machine or checkpoints cost."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import netcli
from benchmarks.dense import NETS, random_data, spec_of
from benchmarks.processes import (
    NETCLI,
    calling,
    megabytes,
    run,
    scratch_folder,
    seconds_and_bytes,
    write_csv,
    write_spec,
)
from benchmarks.stepping import classifier, netcli_step
from benchmarks.timing import duration, interleaved, print_table
from netcli.arrays import Packed
from netcli.training.checkpoint import Checkpoint
from netcli.training.loop import Trainer


def embedding_steps():
    """Batches of 64 texts of 20 tokens, drawn evenly, so that nearly every token is a new row."""
    random, steps = np.random.default_rng(0), {}
    for count, sparse in ((10_000, True), (100_000, True), (1_000_000, True), (100_000, False)):
        table = {"type": "embedding", "count": count, "size": 64, "sparse": sparse}
        texts = Packed(random.integers(count, size=20 * 8192), 20 * np.arange(8193))
        spec = classifier(["varying"], [table, "mean"], 4)
        name = f"{count:,} by 64, {'sparse' if sparse else 'dense'}"
        steps[name] = netcli_step(spec, texts, random.integers(4, size=8192), 64)
    return [(name, duration(seconds)) for name, seconds in interleaved(steps).items()]


def training_cost(rows=50_000, columns=20, layers=4):
    table = np.random.default_rng(0).normal(size=(5000, columns + 1))
    spec = {"input": {"encoder": "number"}, "layers": [64, "relu"] * layers + [1]}
    files = write_spec("net.json", spec), write_csv("x.csv", table, rows // len(table))
    return seconds_and_bytes(NETCLI, "train", *files, "--target", "c0", "--epochs", 5)


def growth():
    seconds, peak = training_cost()
    yield "50,000 rows, 20 columns, 4 hidden layers", duration(seconds), megabytes(peak)
    for key, value in {"rows": 500_000, "columns": 200, "layers": 40}.items():
        longer, higher = training_cost(**{key: value})
        yield f"Ten times the {key}", f"{longer / seconds:.1f}x", f"{higher / peak:.1f}x"


def sharing():
    """Two runs have twice the work of one, so about twice its time is the best that can be had."""
    sizes, batch_size = NETS[1]
    for name, array in zip("xy", random_data(sizes, 50_000), strict=True):
        np.save(name, array)
    command = [NETCLI, "train", write_spec("net.json", spec_of(sizes)), "x.npy", "y.npy"]
    command += ["--epochs", 8, "--batch-size", batch_size, "-o"]

    def both():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda output: run(*command, output), "ab"))

    times = interleaved({"one": calling(*command, "a"), "two": both}, 0, rounds=3)
    return duration(times["one"]), f"{duration(times['two'])} ({times['two'] / times['one']:.2f}x)"


def checkpoint_share():
    sizes, batch_size = NETS[3]
    spent = []

    def timed(function):
        def call(*arguments):
            began = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - began)
            return result

        return call

    Checkpoint.save, Trainer.state = timed(Checkpoint.save), timed(Trainer.state)
    began = time.perf_counter()
    data = random_data(sizes, 20_000)
    netcli.train(spec_of(sizes), *data, epochs=40, batch_size=batch_size, validation=0, output="a")
    whole = time.perf_counter() - began
    return duration(whole), len(spent) // 2, f"{sum(spent) / whole:.1%}"


def main():
    print_table(["Embedding", "Training step"], embedding_steps())
    with scratch_folder():
        print_table(["`netcli train` on CSV", "Time", "Memory"], growth())
        print_table(["One training run", "Two at once on the same cores"], [sharing()])
        print_table(
            ["Training 784-1024-1024-10", "Checkpoints", "Their share"], [checkpoint_share()]
        )


if __name__ == "__main__":
    main()
