"""`netcli new` then `train` on banking77, beside TF-IDF with a linear SVM.

    NETCLI_DATA=FOLDER python -m benchmarks.text

banking77 is by Casanueva et al. (CC BY 4.0). The recipe was chosen on its training file alone.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.tables import netcli
from benchmarks.timing import duration, print_table


def run_svm(training, test, *features):
    """The test accuracy, and the seconds that training took."""
    training, test = pd.read_csv(training), pd.read_csv(test)
    began = time.perf_counter()
    model = make_pipeline(make_union(*features), LinearSVC(random_state=0))
    model.fit(training["text"], training["category"])
    seconds = time.perf_counter() - began
    return model.score(test["text"], test["category"]), seconds


def run_netcli(training, test, *options):
    with tempfile.TemporaryDirectory() as folder:
        spec, model = Path(folder, "net.yaml"), Path(folder, "net.safetensors")
        began = time.perf_counter()
        netcli("new", training, *options, "-o", spec)
        netcli("train", spec, training, "-o", model)
        seconds = time.perf_counter() - began
        return json.loads(netcli("eval", model, test, "--json"))["accuracy"], seconds


def main():
    folder = Path(os.environ["NETCLI_DATA"], "text")
    files = folder / "banking77-train.csv", folder / "banking77-test.csv"
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    results = {
        "TF-IDF of words and bigrams, linear SVM": run_svm(*files, words),
        "The same, with character n-grams": run_svm(*files, words, pieces),
        "netcli": run_netcli(*files, "--target", "category", "--pretrained", "none"),
    }
    rows = ([name, f"{score:.2%}", duration(taken)] for name, (score, taken) in results.items())
    print_table(["banking77", "Test accuracy", "Training"], rows)


if __name__ == "__main__":
    main()
