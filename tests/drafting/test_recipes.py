"""Which net and training settings a table gets."""

import numpy as np
import pytest

import netcli
from netcli.options import plain


def training_for(**columns):
    return plain(netcli.draft(columns, target="y").training)


def test_only_embedded_numbers_get_muon(random):
    x, y = random.normal(size=(2, 200))
    assert training_for(x=x, y=y)["optimizer"]["type"] == "muon"
    assert training_for(x=np.where(x > 0, "up", "down"), y=y)["optimizer"]["type"] == "adamw"


@pytest.mark.parametrize(("share", "validation"), [(0.3, 0.1), (0.01, None)])
def test_a_rare_label_is_scored_on_every_row(random, share, validation):
    y = np.where(random.random(4000) < share, "yes", "no")
    assert training_for(x=random.normal(size=4000), y=y).get("validation") == validation
