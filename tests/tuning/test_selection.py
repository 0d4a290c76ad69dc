"""Choosing a blend, among trials whose validation outputs are made up."""

import numpy as np
import pytest

import netcli
from netcli.api.loading import AUTO_DETECT, open_data
from netcli.system.cluster import SINGLE_PROCESS
from netcli.training.loop import Outcome
from netcli.training.prepare import prepare, signature_for
from netcli.training.selection import EnsembleSelector

RANDOM = np.random.default_rng(0)


def selection_among(make_outputs, fits=lambda trials: True):
    """The selection, and the standardised targets that `make_outputs` gets."""
    spec = netcli.load({"layers": ["linear"], "output": {"decoder": "number"}})
    signature = signature_for(spec)
    data = open_data(signature, *RANDOM.normal(size=(2, 200, 1)), AUTO_DETECT)
    prepared = prepare(spec, signature, data, None, {}, ())
    truth = next(prepared.validation_rows(0)[0].targets(0)).values
    selection = EnsembleSelector(prepared, SINGLE_PROCESS)
    for number, outputs in enumerate(make_outputs(truth), 1):
        selection.add(number, [Outcome({}, 1, [], [outputs.astype(np.float32)])], (0, 1), fits)
    return selection, truth


def test_weights_cancel_opposite_errors_within_the_limit_on_size():
    selection, _ = selection_among(lambda y: [y + 3, y - 1, y + 5 * RANDOM.normal(size=y.shape)])
    assert selection.weights(lambda trials: True) == pytest.approx({2: 0.75, 1: 0.25})
    assert selection.weights(lambda trials: False) == {2: 1}


def test_members_that_share_their_validation_rows_are_judged_by_their_average():
    net = {"layers": ["linear"], "output": {"decoder": "number"}, "ensemble": 2}
    signature = signature_for(spec := netcli.load(net))
    data = open_data(signature, *np.random.default_rng(1).normal(size=(2, 200, 1)), AUTO_DETECT)
    prepared = prepare(spec, signature, data, None, {"split": "last"}, ())
    truth = next(prepared.validation_rows(0)[0].targets(0)).values
    selection = EnsembleSelector(prepared, SINGLE_PROCESS)
    for number, errors in enumerate([(1, -1), (0.5, 0.5)], 1):
        selection.add(number, [Outcome({}, 1, [], [truth + error]) for error in errors])
    assert selection.weights()[1] > 0.9


def test_luck_among_many_trials_does_not_reach_the_scored_outputs():
    selection, truth = selection_among(lambda y: RANDOM.normal(size=(150, *y.shape)))
    assert len(selection.candidates) <= 36
    weights = selection.weights(lambda trials: True)
    kept = sum(
        weight * selection.candidates[n][0].validation_outputs[0] for n, weight in weights.items()
    )
    ((scored,),) = selection.cross_fitted(lambda trials: True)
    assert np.corrcoef(kept.ravel(), truth.ravel())[0, 1] > 0.6
    assert np.corrcoef(scored.ravel(), truth.ravel())[0, 1] < 0.3
