"""`netcli new` then `train`, with no options, on photos and on text.

    NETCLI_DATA=FOLDER python -m benchmarks.pretrained [NAME ...] [--fine-tune]

It needs the `pretrained` extra, and takes about three minutes of CPU time, or half an hour to
fine-tune. The recipes were chosen on the training files alone.
"""

import os
import sys
from pathlib import Path

from benchmarks.text import run_netcli
from benchmarks.timing import cpu_seconds, duration, print_table

# The training data, the test data, and the target where there is a column to name.
SETS = {
    "photos": ("photos/train", "photos/val", None),
    "waste": ("waste/train", "waste/test", None),
    "TREC": ("text/trec-train.csv", "text/trec-test.csv", "kind"),
    "banking77": ("text/banking77-train.csv", "text/banking77-test.csv", "category"),
}


def main():
    folder, rows = Path(os.environ["NETCLI_DATA"]), []
    flags = [word for word in sys.argv[1:] if word.startswith("--")]
    for name in [word for word in sys.argv[1:] if word not in flags] or SETS:
        training, test, target = SETS[name]
        options = ["--target", target] if target else []
        before = cpu_seconds()
        accuracy, _ = run_netcli(folder / training, folder / test, *options, *flags)
        rows.append([name, f"{accuracy:.2%}", duration(cpu_seconds() - before)])
    print_table(["Data", "Test accuracy", "CPU time"], rows)


if __name__ == "__main__":
    main()
