"""`netcli new` then `train` on SICK's pairs of sentences, beside MiniLM with scikit-learn.

    NETCLI_DATA=FOLDER python -m benchmarks.pairs

SICK is by Marelli et al. (CC BY-NC-SA 3.0). The recipe was chosen on its training file alone. This
takes about three minutes.
"""

import json
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import netcli
from benchmarks.timing import print_table
from netcli import import_model, predict

RELATEDNESS, ENTAILMENT = TARGETS = "relatedness_score", "entailment_judgment"


def run_netcli(training, test, target):
    """The test score, and the model's size."""
    (other,) = set(TARGETS) - {target}
    with tempfile.TemporaryDirectory() as folder:
        spec, model = Path(folder, "net.yaml"), Path(folder, "net.safetensors")
        netcli("new", training, "--target", target, "--ignore", other, "-o", spec)
        netcli("train", spec, training, "-o", model)
        scores = json.loads(netcli("eval", model, test, "--json"))
        return scores["r2" if target == RELATEDNESS else "accuracy"], model.stat().st_size


def run_peers(training, test):
    """The name and both test scores of linear models on each join of the embeddings."""
    tables = pd.read_csv(training), pd.read_csv(test)
    texts = np.unique([x for table in tables for x in [*table.sentence_A, *table.sentence_B]])
    (vectors,) = predict(import_model("minilm"), {"text": texts.tolist()}).values()
    sides = [
        [vectors[texts.searchsorted(table[name])] for name in ("sentence_A", "sentence_B")]
        for table in tables
    ]
    joins = {
        "the cosine": lambda u, v: (u * v).sum(axis=1, keepdims=True),
        "[abs(u - v), u * v]": lambda u, v: np.hstack([abs(u - v), u * v]),
    }
    for name, join in joins.items():
        x, x_test = (join(*pair) for pair in sides)
        models = (
            RidgeCV(np.logspace(0, 4, 9)),
            LogisticRegressionCV(Cs=np.logspace(-3, -1, 5), cv=3),
        )
        scores = [
            make_pipeline(StandardScaler(), model)
            .fit(x, tables[0][target])
            .score(x_test, tables[1][target])
            for model, target in zip(models, TARGETS, strict=True)
        ]
        yield f"MiniLM, and a linear model on {name}", *scores


def main():
    warnings.simplefilter("ignore", FutureWarning)  # Of LogisticRegressionCV's defaults.
    folder = Path(os.environ["NETCLI_DATA"], "text")
    files = folder / "sick-train.csv.gz", folder / "sick-test.csv.gz"
    scores, sizes = zip(*(run_netcli(*files, target) for target in TARGETS), strict=True)
    results = [*run_peers(*files), ("netcli", *scores)]
    rows = ([name, f"{r2:.3f}", f"{accuracy:.2%}"] for name, r2, accuracy in results)
    print_table(["SICK", "Relatedness, R²", "Entailment, accuracy"], rows)
    print(f"The larger model takes {max(sizes) / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
