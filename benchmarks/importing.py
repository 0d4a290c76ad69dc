"""Whole commands with an imported DistilBERT, beside a script that uses transformers' pipeline.

    NETCLI_DATA=FOLDER python -m benchmarks.importing [ROWS]

It takes about four minutes, and downloads 268 MB once. The pipeline reads the cache offline, and
gets the texts sorted by length, in batches of 32. banking77 is by Casanueva et al. (CC BY 4.0).
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import NETCLI, calling, run, scratch_folder
from benchmarks.timing import against, duration, interleaved, print_table

SOURCE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXT = "A gorgeous, witty film."
PIPELINE = f"""
import os
os.environ["HF_HUB_OFFLINE"] = "1"
from transformers import pipeline
classify = pipeline("text-classification", model="{SOURCE}")
"""
ONE_TEXT = f"{PIPELINE}print(classify({TEXT!r}))"
A_TABLE = f"""{PIPELINE}
import csv
with open("texts.csv", newline="", encoding="utf-8") as file:
    texts = [row["text"] for row in csv.DictReader(file)]
order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
answers = dict(zip(order, classify([texts[row] for row in order], batch_size=32, truncation=True)))
with open("theirs.csv", "w", newline="") as file:
    writer = csv.DictWriter(file, ["label", "score"])
    writer.writeheader()
    writer.writerows(answers[row] for row in range(len(texts)))
"""


def compared(name, ours, script, rounds):
    contestants = {
        "netcli": calling(NETCLI, "run", "model.safetensors", *ours),
        "pipeline": calling(sys.executable, "-c", script),
    }
    times = interleaved(contestants, seconds=0, rounds=rounds)
    return name, duration(times["netcli"]), against(times, "pipeline")


def main():
    rows = int(sys.argv[1]) if sys.argv[1:] else 3000
    table = pd.read_csv(Path(os.environ["NETCLI_DATA"], "text", "banking77-train.csv"))
    with scratch_folder():
        table[["text"]].sample(rows, random_state=0).to_csv("texts.csv", index=False)
        run(NETCLI, "import", SOURCE, "-o", "model.safetensors")
        results = [
            compared("1", ["--value", TEXT], ONE_TEXT, rounds=5),
            compared(f"{rows:,}", ["texts.csv", "-o", "ours.csv"], A_TABLE, rounds=2),
        ]
        ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("theirs.csv")
    print_table(["Texts", "netcli", "transformers"], results)
    difference = np.abs(ours[["p_NEGATIVE", "p_POSITIVE"]].max(axis=1) - theirs["score"]).max()
    print(f"\nThe largest difference in probability is {difference:.1e}.")


if __name__ == "__main__":
    main()
