from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.shell import FEW_MEMBERS


class Draft:
    def __init__(self, result):
        self.text, self.notes = Path("net.yaml").read_text("utf-8"), result.stderr
        self.spec = yaml.safe_load(self.text)
        remarks = (line.partition("# ")[2].strip() for line in self.text.split("\n"))
        self.comments = " ".join(filter(None, remarks))

    def inputs_with(self, name):
        return [each for each in self.spec["input"] if name in np.atleast_1d(each["columns"])]

    def kind(self, name):
        """The type of the column's encoder, or None if it is left out."""
        encoder = next((each["encoder"] for each in self.inputs_with(name)), None)
        return encoder["type"] if isinstance(encoder, dict) else encoder


@pytest.fixture
def new(cli):
    """Drafts net.yaml, and checks that `train` takes it with the same data."""

    def run(data, *options, epochs=1):
        files = data.split()
        draft = Draft(cli(["new", *files, *options, "-o", "net.yaml", "--force"]))
        if epochs:
            # Fewer will do for a check of one epoch, unless groups may be too few for them all.
            is_large = draft.spec.get("ensemble", 1) > 3 and "group" not in draft.spec.get(
                "training", {}
            )
            fewer = FEW_MEMBERS.split() * (is_large and epochs == 1)
            cli(["train", "net.yaml", *files, "--epochs", epochs, "--threads", 1, *fewer])
        return draft

    return run


@pytest.fixture
def random():
    return np.random.default_rng(0)
