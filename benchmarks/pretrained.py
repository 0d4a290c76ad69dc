"""`netcli new` then `train`, with no options, on photos and on text.

    NETCLI_DATA=FOLDER python -m benchmarks.pretrained [NAME ...]

It needs the `pretrained` extra. The recipes were chosen on the training files alone.
"""

import os
import sys
from pathlib import Path

from benchmarks.text import run_netcli
from benchmarks.timing import cpu_seconds, duration, print_table

# The training data, the test data, and the target where there is a column to name.
SETS = {
    "photos": ("photos/train", "photos/val", None),
    "TREC": ("text/trec-train.csv", "text/trec-test.csv", "kind"),
    "banking77": ("text/banking77-train.csv", "text/banking77-test.csv", "category"),
}


def main():
    folder, rows = Path(os.environ["NETCLI_DATA"]), []
    for name in sys.argv[1:] or SETS:
        training, test, target = SETS[name]
        options = ["--target", target] if target else []
        before = cpu_seconds()
        accuracy, _ = run_netcli(folder / training, folder / test, *options)
        rows.append([name, f"{accuracy:.2%}", duration(cpu_seconds() - before)])
    print_table(["Data", "Test accuracy", "CPU time"], rows)


if __name__ == "__main__":
    main()
