"""Quicker ways that must give what the plain ones give."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import netcli
from netcli.arrays import offsets_of, select
from netcli.engine import inference
from netcli.features.images import GrowingImages, Image
from netcli.features.numbers import Number
from netcli.kernels.lookup import scatter_add
from netcli.kernels.sequences import VaryingAxis
from netcli.notices import listening, notify
from netcli.system.prefetch import prefetch
from tests.report.reading import Page

CLASSIFY = ["linear", "softmax"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("min_count", [1, 2, 3])
def test_subwords_are_counted_and_encoded_as_if_text_by_text(random, min_count):
    words = ["".join(random.choice(list("abcdef"), 1 + at % 5)) for at in range(90)]
    texts = [" ".join(random.choice(words, 3)) for _ in range(25)] * 2
    tokens = [
        text.split()
        + [
            f"#{f'<{w}>'[at : at + n]}"
            for w in text.split()
            for n in (3, 4)
            for at in range(len(w) + 3 - n)
        ]
        for text in texts
    ]
    totals = Counter(token for own in tokens for token in own)
    holders = Counter(token for own in tokens[:25] for token in set(own))
    vocabulary = [token for token in sorted(totals) if holders[token] >= min_count]
    vocabulary.sort(key=totals.get, reverse=True)
    encoder = {"type": "tokens", "subwords": [3, 4], "min_count": min_count}
    table = {"type": "embedding", "weight": [[at] for at in range(len(vocabulary) + 1)]}
    spec = {"input": {"columns": "text", "encoder": encoder}, "layers": [table]}
    model = netcli.initialize(spec | {"training": {"validation": 0}}, {"text": texts})
    assert model.features[0].encoder.vocabulary == vocabulary
    positions = {token: at for at, token in enumerate(vocabulary)}
    for found, own in zip(netcli.predict(model, {"text": texts})["output"], tokens, strict=True):
        assert np.ravel(found).tolist() == [positions.get(t, len(vocabulary)) for t in own]


@pytest.mark.parametrize("operation", [np.add, np.maximum])
def test_wide_sequences_are_reduced_one_by_one(random, operation):
    values, offsets = random.normal(size=(300, 64)), offsets_of([0, 100, 1, 0, 199, 0])
    parts = np.split(values, offsets[1:-1])
    expected = [operation.reduce(own) if len(own) else np.zeros(64) for own in parts]
    assert_allclose(VaryingAxis(offsets).reduce(operation, values), expected)


def test_a_bags_gradient_by_counting(random):
    rows, sources = random.integers(20, size=5000), random.integers(6, size=5000)
    values, table, expected = random.normal(size=(7, 32)), np.ones((22, 32)), np.zeros((22, 32))
    scatter_add(table, rows, values, sources)
    np.add.at(expected, rows, values[sources])
    assert_allclose(table, expected)


def test_robust_scaling_is_exact_from_the_smallest_number_to_the_largest():
    encoder = {"type": "number", "scale": "robust", "mean": 0, "std": 1}
    model = netcli.initialize({"input": {"shape": [1], "encoder": encoder}, "layers": []})
    x = np.array([[0, 1e-300, -1e-20, 0.5, -3, 1e20, -1e300]]).T
    assert_array_equal(netcli.predict(model, x)["output"], np.float32(x / np.hypot(1, x / 3)))


@pytest.mark.parametrize("threads", [1, 3])
def test_prefetched_items_keep_their_order_their_notices_and_their_error(threads):
    def items():
        for at in range(9):
            notify(str(at))
            yield at
        raise KeyError

    heard, found = [], []
    with listening(heard.append), pytest.raises(KeyError):
        found.extend(prefetch(str, items(), threads))
    assert found == heard == list("012345678")


def test_a_caller_that_stops_leaves_the_later_items_unmade():
    items = iter(range(100))
    with closing(prefetch(str, items, 2)) as results:
        assert [next(results), next(results)] == ["0", "1"]
    assert next(items) <= 4


def test_batches_that_are_answered_side_by_side_keep_their_order_and_places(monkeypatch):
    monkeypatch.setattr("netcli.data.memory.batch_rows", lambda row_bytes: 10)
    monkeypatch.setattr("netcli.system.machine.cores", lambda: 3)
    spec, x = {"layers": [{"type": "linear", "weight": [[2]], "bias": False}]}, np.arange(205.0)
    assert_array_equal(netcli.predict(spec, x[:, None])["output"].ravel(), 2 * x)
    x[[151, 163]] = 3e38, np.nan
    with pytest.raises(netcli.NetcliError, match=r"row 152.*not a finite"):
        netcli.predict(spec, x[:, None])


def test_an_array_that_is_read_ahead_trains_the_same_model(random, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", random.normal(size=(200, 5)))
    spec = {"input": {"encoder": "number"}, "layers": ["linear"]}
    whole = netcli.train(spec, tmp_path / "x.npy", target="3", epochs=1)
    monkeypatch.setattr("netcli.data.memory.batch_rows", lambda row_bytes: 30)
    parted = netcli.train(spec, tmp_path / "x.npy", target="3", epochs=1)
    assert_allclose(parted.tensors["0.weight"], whole.tensors["0.weight"], rtol=1e-5)


@pytest.mark.parametrize(("members", "passes"), [(1, 2), (3, 1)])
def test_a_refit_encodes_again_only_what_has_learned_more(random, monkeypatch, members, passes):
    table = {"x": random.normal(size=80), "kind": ["p", "q"] * 40, "y": ["a", "b", "b", "a"] * 20}
    inputs = [{"columns": "x", "encoder": "number"}, {"columns": "kind", "encoder": "class"}]
    spec = {"input": inputs, "layers": CLASSIFY, "output": {"target": "y"}, "ensemble": members}
    plain = netcli.train(spec, table, epochs=1, validation=0)
    calls, encode = [], Number.encode
    monkeypatch.setattr(Number, "encode", lambda *all: calls.append(1) or encode(*all))
    refit = netcli.train(spec, table, epochs=1, refit=True)
    assert len(calls) == passes
    for name, values in plain.tensors.items():
        assert_array_equal(refit.tensors[name], values)


def test_images_are_stored_in_bytes_where_that_loses_nothing(random):
    encoder = Image(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    images = np.float32(random.integers(256, size=(6, 3, 20, 20))) / 255
    images[[1, 4], 0, 0, 0] = 0.123456  # As 16 bits can give.
    store = GrowingImages(encoder, 1, 6)
    for part in np.split(encoder.scaled(images), [1, 2]):
        store.append(part)
    stored = store.finish()
    assert sum(each.nbytes for each in stored.sources()) == 1200 * (4 + 2 * 4) + 6
    for rows in (slice(None), np.array([5, 0]), np.array([4, 3, 1, 1])):
        assert_array_equal(select(stored, rows), images[rows])


def test_long_sequences_share_spans_and_answer_as_they_do_alone(random, monkeypatch):
    monkeypatch.setattr(inference, "_VALUES_AT_ONCE", 400)
    spec = {"input": {"shape": ["varying", 2]}, "layers": [{"type": "gru", "size": 3}, "last"]}
    model = replace(netcli.initialize(spec), unlearned=())
    walks = [random.normal(size=(steps, 2)) for steps in (70, 3, 90, 40, 1, 120, 60)]
    alone = netcli.predict(model, {"walk": walks}, batch_size=1)["output"]
    assert_allclose(netcli.predict(model, {"walk": walks})["output"], alone, atol=1e-6)


@pytest.mark.parametrize("is_alone", [True, False])
def test_the_importance_of_an_input_whose_outputs_move_in_its_place(cli, random, is_alone):
    walks = [random.normal(size=(1 + at % 3, 1)) for at in range(2000)]
    table = {"walk": walks, "z": random.normal(size=2000), "y": [3 * own[-1, 0] for own in walks]}
    triple = {"type": "linear", "weight": [[3]], "bias": False}
    inputs = [{"columns": "walk", "shape": ["varying", 1], "layers": ["last", triple]}]
    inputs += [] if is_alone else [{"columns": "z"}]
    first = {"type": "linear", "weight": [[1, 0][: len(inputs)]], "bias": False}
    spec = {"input": inputs, "layers": [first], "output": {"target": "y"}}
    netcli.evaluate(spec, table, report="report.html")
    assert Page().importance["walk"] == pytest.approx(18, rel=0.1)
