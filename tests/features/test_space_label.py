"""In a list, a space is a label like any other."""

import json

import numpy as np
import pytest

import netcli

SPEC = {
    "input": {"columns": "x", "encoder": {"type": "tokens", "unit": "whitespace"}},
    "layers": [{"type": "embedding", "size": 8}, {"type": "linear", "last_axis": True}, "softmax"],
    "output": {"target": "y"},
}


@pytest.mark.parametrize("written", [list, json.dumps, repr])
def test_a_character_model_learns_the_space(written):
    texts = np.random.default_rng(0).choice(list("ab "), (60, 6)).tolist()
    cells = list(map(written, texts))
    model = netcli.train(SPEC, {"x": cells, "y": cells}, epochs=40)
    assert list(model.heads[0].labels) == [" ", "a", "b"]
    predictions = netcli.predict(model, {"x": cells})["prediction"]
    assert [list(row) for row in predictions] == texts
