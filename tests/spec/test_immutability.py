"""A spec stays as it was read, and a model answers from any number of threads."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netcli
from netcli.notices import listening
from netcli.options import plain
from tests.shell import ROOT

DATA = ROOT / "sample_data/penguins.csv"


def test_training_leaves_the_spec_as_it_was():
    spec = netcli.load(ROOT / "specs/penguins.yaml")
    before = plain(spec)
    model = netcli.train(spec, DATA, epochs=1)
    assert plain(spec) == before != plain(model.spec)
    assert not any(input.encoder.state for each in (spec, model.spec) for input in each.inputs)
    for record in (spec, spec.layers[0], spec.inputs[0].encoder, spec.training, model):
        with pytest.raises(dataclasses.FrozenInstanceError):
            record.name = "other"


def test_threads_share_one_predictor_and_keep_their_notices(penguins):
    model = netcli.load(penguins)
    row = {"bill_length_mm": [40], "bill_depth_mm": [18], "flipper_length_mm": [190]}

    def answer(mass):
        notices = []
        with listening(notices.append):
            found = netcli.predict(model, row | {"body_mass_g": [mass], "island": [f"isle {mass}"]})
        return found["probabilities"]["Gentoo"], notices

    masses = range(3000, 6000, 15)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(answer, masses))
    for mass, (probability, (notice,)) in zip(masses, results, strict=True):
        assert f"isle {mass}" in notice
        assert np.array_equal(probability, answer(mass)[0])
    copy = pickle.loads(pickle.dumps(model))
    assert list(netcli.predict(copy, DATA)["prediction"]) == list(
        netcli.predict(model, DATA)["prediction"]
    )
