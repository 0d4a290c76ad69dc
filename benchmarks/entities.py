"""`netcli new` then `train` on WNUT-17, beside a CRF with the usual word features.

    NETCLI_DATA=FOLDER python -m benchmarks.entities

It takes about two minutes. WNUT-17 is by Derczynski et al. (CC BY 4.0). The recipes were chosen
on its training file alone. The CRF's penalties are not tuned.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import pycrfsuite
from seqeval.metrics import f1_score

from benchmarks.tables import netcli
from benchmarks.timing import duration, print_table


def read(path):
    """Each sentence's words, and its tags."""
    blocks = path.read_text(encoding="utf-8").strip().split("\n\n")
    return [list(zip(*(x.split("\t") for x in block.split("\n")), strict=True)) for block in blocks]


def features(words):
    """Each word's own form, case and affixes, and its neighbours' forms and case."""
    forms = [
        [
            f"word={x.lower()}",
            f"title={x.istitle()}",
            f"upper={x.isupper()}",
            f"digit={x.isdigit()}",
        ]
        for x in words
    ]
    padded = [["start"], *forms, ["end"]]
    return [
        ["bias", *forms[i], f"prefix={x[:3]}", f"suffix={x[-3:]}", f"ending={x[-2:]}"]
        + [f"before:{name}" for name in padded[i]]
        + [f"after:{name}" for name in padded[i + 2]]
        for i, x in enumerate(words)
    ]


def fit_crf(training, test, path, l1, l2):
    trainer = pycrfsuite.Trainer(verbose=False)
    for words, tags in training:
        trainer.append(features(words), tags)
    trainer.set_params({"c1": l1, "c2": l2, "max_iterations": 100})
    trainer.train(path)
    tagger = pycrfsuite.Tagger()
    with tagger.open(path):
        predicted = [tagger.tag(features(words)) for words, _ in test]
    return f1_score([list(tags) for _, tags in test], predicted)


def run_crf(training, test, folder):
    """The test F1, and the seconds that training took."""
    began = time.perf_counter()
    score = fit_crf(read(training), read(test), str(folder / "crf"), 0.1, 0.01)
    return score, time.perf_counter() - began


def run_netcli(training, test, folder, *options):
    spec, model = folder / "net.yaml", folder / "net.safetensors"
    began = time.perf_counter()
    netcli("new", training, *options, "-o", spec, "--force")
    netcli("train", spec, training, "-o", model, "--force")
    seconds = time.perf_counter() - began
    return json.loads(netcli("eval", model, test, "--json"))["f1"], seconds


def main():
    data = Path(os.environ["NETCLI_DATA"], "text")
    with tempfile.TemporaryDirectory() as folder:
        files = data / "wnut17-train.conll", data / "wnut17-test.conll", Path(folder)
        results = {
            "CRF (python-crfsuite)": run_crf(*files),
            "netcli, --pretrained none": run_netcli(*files, "--pretrained", "none"),
            "netcli": run_netcli(*files),
        }
    rows = ([name, f"{score:.3f}", duration(taken)] for name, (score, taken) in results.items())
    print_table(["WNUT-17", "Test entity F1", "Training"], rows)


if __name__ == "__main__":
    main()
