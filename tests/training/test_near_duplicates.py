"""Near-duplicate images and texts share a fold, and rows that are alike by nature do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.neighbors import NearestNeighbors

import netcli
from netcli.api.training import TrainingRun
from netcli.kernels.neighbors import approximate_neighbors, nearest, normalized
from netcli.system.cluster import SINGLE_PROCESS
from netcli.training.duplicates import find_originals

IMAGES = {"input": {"encoder": "image"}, "layers": ["flatten", 64, "relu", "linear", "softmax"]}
BAG = [{"type": "embedding", "size": 32}, "mean"]
TEXTS = {"input": {"encoder": "tokens"}, "layers": [*BAG, "linear", "softmax"]}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def bursts(random, scenes, frames):
    """Frames of smooth random scenes, each with its own crop, brightness and noise."""
    images = []
    for scene in random.integers(30, 220, (scenes, 5, 5, 3), np.uint8):
        large = Image.fromarray(scene).resize((100, 100), Image.Resampling.BICUBIC)
        for box in random.uniform(0, 5, (frames, 4)) + np.array([0, 0, 95, 95]):
            frame = np.array(large.resize((16, 16), box=tuple(box))) * random.uniform(0.85, 1.15)
            images.append(frame + random.normal(0, 3, frame.shape))
    return np.clip(images, 0, 255).astype(np.uint8)


def edited_texts(random, count):
    """Each text, and then with a changed word, in capitals with other marks, and signed."""
    words = ["".join(each) for each in random.choice(list("abcdefghijklmnop"), (1500, 5))]
    texts = []
    for own in random.choice(words, (count, 12)):
        text, changed = " ".join(own), " ".join([*own[:5], random.choice(words), *own[6:]])
        texts += [text, changed, f"{text.upper()}!!", f"{text}. Kind regards, Ann"]
    return texts


def split_of(spec, *data, **options):
    with TrainingRun(SINGLE_PROCESS, spec, *data, **options).prepared() as prepared:
        return prepared.split


@pytest.mark.reference
@pytest.mark.parametrize(("members", "frames"), [(1, 4), (3, 4), (3, 2), (3, 20)])
def test_bursts_with_random_labels_score_as_chance(random, members, frames):
    x, y = bursts(random, 80, frames), random.integers(2, size=80).repeat(frames)
    record = netcli.train(IMAGES | {"ensemble": members}, x, y, epochs=300 // frames).training
    assert record["split"]["copies"] == 80 * (frames - 1)
    assert record["members"][0]["history"][-1]["loss"] < 0.3
    assert record["scores"]["auc"] < 0.8  # With frames split at random, it is 1.


def test_tune_keeps_bursts_together(random):
    x, y = bursts(random, 80, 4), random.integers(2, size=80).repeat(4)
    record = netcli.tune(IMAGES | {"ensemble": 2}, x, y, epochs=20, trials=2).training
    assert record["split"]["copies"] == 240
    assert record["scores"]["auc"] < 0.75


@pytest.mark.parametrize("encoder", [{}, {"ngrams": 2}, {"unit": "character"}], ids=str)
def test_edited_texts_share_a_fold(random, encoder):
    table = {"text": edited_texts(random, 150), "y": random.integers(2, size=150).repeat(4)}
    spec = TEXTS | {"input": {"encoder": {"type": "tokens"} | encoder}, "ensemble": 5}
    split = split_of(spec, table, target="y")
    assert split.duplicates == 450
    assert_array_equal(split.folds, split.folds[::4].repeat(4))


@pytest.mark.parametrize("decides_target", [True, False])
def test_beside_other_columns_texts_count_if_their_targets_agree(random, decides_target):
    y = random.integers(2, size=150).repeat(4) if decides_target else random.integers(2, size=600)
    table = {"text": edited_texts(random, 150), "x": random.normal(size=600), "y": y}
    inputs = [{"columns": "text", "encoder": "tokens", "layers": BAG}, {"columns": "x"}]
    spec = {"input": inputs, "layers": ["linear", "softmax"]}
    assert split_of(spec, table, target="y").duplicates == 450 * decides_target


@pytest.mark.parametrize(("columns", "copies"), [(["text"], 60), (["text", "maker"], 20)])
def test_a_few_related_records_are_split_at_random(random, columns, copies):
    rows = np.append(
        np.arange(80), np.arange(80, 2000, 4)
    )  # 20 texts have four versions, one exact.
    texts, y = np.array(edited_texts(random, 500))[rows], random.integers(2, size=500)[rows // 4]
    table = {"text": texts, "maker": texts, "y": y}
    encoder = {"type": "tokens", "min_count": 1}
    inputs = [{"columns": name, "encoder": encoder, "layers": BAG} for name in columns]
    spec = {"input": inputs, "layers": ["linear", "softmax"], "ensemble": 2}
    assert split_of(spec, table, target="y").duplicates == copies


@pytest.mark.parametrize("shared", [4, 150])
def test_declared_groups_stay_whole_unless_many_texts_are_in_several(random, shared):
    who = random.integers(30, size=150).repeat(4)
    who[: 4 * shared] = random.integers(30, size=4 * shared)
    table = {"text": edited_texts(random, 150), "who": who, "y": np.arange(600) // 4 % 2}
    table["text"][2::4] = [f"{text} Kind" for text in table["text"][2::4]]  # No exact duplicates.
    spec = TEXTS | {"input": {"encoder": {"type": "tokens", "min_count": 1}}, "ensemble": 3}
    folds = split_of(spec, table, target="y", group="who").folds
    if shared == 150:
        assert_array_equal(folds, folds[::4].repeat(4))
    else:
        assert len(set(zip(who, folds, strict=True))) == len(set(who))


def test_digits_and_templated_reviews_are_split_at_random(cli):
    x, y = np.load("sample_data/digits_x.npy"), np.load("sample_data/digits_y.npy")
    gray = IMAGES | {"input": {"encoder": {"type": "image", "color": "gray"}}}
    assert split_of(gray, x.reshape(-1, 8, 8), y).duplicates == 0
    assert split_of("specs/reviews.yaml", "sample_data/reviews.csv").duplicates == 0


def test_tight_classes_are_not_held_out_whole(random):
    assert split_of(IMAGES, bursts(random, 40, 8), np.arange(40).repeat(8)).duplicates < 40 * 4


def test_a_chain_of_neighbours_is_cut_into_small_groups(random, monkeypatch):
    """Every row is linked to its neighbours along one slow drift."""
    monkeypatch.setattr("netcli.training.duplicates._CLEARLY_NEAR", 0.55)
    drift = random.normal(size=(400, 8, 8, 3)).cumsum(axis=0)
    run = TrainingRun(SINGLE_PROCESS, IMAGES, (128 + drift).astype(np.uint8), np.arange(400) // 200)
    with run.prepared() as prepared:
        originals = find_originals(prepared.examples, prepared.model.features, None, dict)
    assert 10 < np.bincount(originals).max() <= 400 / 20


def test_nearest_neighbours_are_those_of_scikit_learn(random):
    queries, vectors = (normalized(random.normal(size=(rows, 6))) for rows in (1100, 4500))
    distances, indices = NearestNeighbors(metric="cosine").fit(vectors).kneighbors(queries, 7)
    found = nearest(queries, vectors, 7)
    assert_allclose(found.similarities, 1 - distances, atol=1e-5)
    assert np.mean(found.indices == indices) > 0.999  # Ties in float32 may swap two.
    assert nearest(queries, np.ones((3, 6), np.float32), 7).indices.tolist() == [[0, 1, 2]] * 1100


def test_the_approximate_search_finds_close_pairs(random):
    vectors = random.normal(size=(5000, 32)).repeat(2, axis=0)
    vectors, partners = normalized(vectors + random.normal(0, 0.3, vectors.shape)), {}
    for rows, found in approximate_neighbors(vectors, 2):
        partners |= dict(zip(rows.tolist(), found.indices[:, 1].tolist(), strict=True))
    assert len(partners) == 10_000
    assert np.mean([row ^ 1 == partner for row, partner in partners.items()]) > 0.99
