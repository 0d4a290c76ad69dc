"""Embedding banking77 with MiniLM, tokenising included, beside ONNX Runtime in float32.

    NETCLI_DATA=FOLDER python -m benchmarks.embedding [ROWS]

ONNX Runtime gets batches sorted by length, of several sizes. Both nets are downloaded.
banking77 is by Casanueva et al. (CC BY 4.0).
"""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import netcli
from benchmarks.timing import against, duration, interleaved, print_table
from netcli.system import machine
from tests.pretrained.references import OnnxMinilm

BATCH_SIZES = (16, 32, 128)


def main():
    path = Path(os.environ["NETCLI_DATA"], "text", "banking77-train.csv")
    texts = pd.read_csv(path)["text"].tolist()
    if sys.argv[1:]:
        texts = np.random.default_rng(0).choice(texts, int(sys.argv[1]), replace=False).tolist()
    model, peer = netcli.initialize("minilm"), OnnxMinilm(machine.cores())

    def embed(texts):
        return netcli.predict(model, {"text": texts})

    difference = np.abs(np.column_stack([*embed(texts[:200]).values()]) - peer(texts[:200])).max()
    peers = {f"ONNX Runtime, {size} a batch": partial(peer, texts, size) for size in BATCH_SIZES}
    times = interleaved({"netcli": partial(embed, texts)} | peers, seconds=0, rounds=3)
    row = [f"{len(texts):,}", duration(times["netcli"]), *(against(times, name) for name in peers)]
    print_table(["Texts", "netcli", *peers, "Largest difference"], [[*row, f"{difference:.1e}"]])


if __name__ == "__main__":
    main()
