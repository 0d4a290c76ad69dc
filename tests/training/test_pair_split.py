"""The split of pairs in which a text recurs."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import netcli
from netcli.training import sources
from tests.drafting.test_pairs import texts
from tests.shell import write_table

SIAMESE = {
    "input": [
        {
            "name": "a",
            "columns": "first",
            "encoder": "tokens",
            "layers": [{"type": "embedding", "size": 2}, "mean"],
        },
        {"columns": "second", "shares": "a"},
    ],
    "layers": [1],
    "output": {"target": "y"},
    "training": {"epochs": 1},
}


@pytest.mark.parametrize("ensemble", [1, 3])
def test_no_text_is_on_both_sides_of_the_split(monkeypatch, ensemble):
    random = np.random.default_rng(0)
    chains = np.array(texts(400, random)).reshape(100, 4)
    first, second = chains[:, :-1].ravel(), chains[:, 1:].ravel()
    splits, encode = [], sources.TableSource.encode

    def recording(*arguments):
        splits.append((result := encode(*arguments))[2])
        return result

    monkeypatch.setattr(sources.TableSource, "encode", recording)
    table = {"first": first, "second": second, "y": random.normal(size=300)}
    model = netcli.train(SIAMESE | {"ensemble": ensemble}, table)
    folds = splits[0].folds.reshape(100, 3)
    assert (folds == folds[:, :1]).all() and len(np.unique(folds)) > 1
    assert model.training["split"]["by"] == "pairs"


def test_pairs_that_are_all_linked_are_split_at_random_with_a_notice(cli):
    random = np.random.default_rng(0)
    first, second = random.choice(texts(60, random), (2, 300))
    write_table("train.csv", first=first, second=second, y=random.normal(size=300))
    Path("net.yaml").write_text(yaml.safe_dump(SIAMESE))
    assert "add --group first" in cli("train net.yaml train.csv").stderr
    assert "unseen values" in cli("train net.yaml train.csv --group first -o grouped").stdout
