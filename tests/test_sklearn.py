"""The scikit-learn estimators."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import netcli
from netcli.sklearn import NetClassifier, NetRegressor
from tests.shell import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"ensemble": 1, "epochs": 10}
X = np.random.default_rng(0).normal(size=(120, 2))
SOFTMAX = {"layers": [8, "relu", "linear", "softmax"]}


@pytest.mark.reference
@pytest.mark.parametrize("kind", [NetClassifier, NetRegressor])
def test_every_check_of_scikit_learn_passes(kind):
    estimator = kind(ensemble=2, epochs=10)
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, estimator)


@pytest.mark.reference
def test_cross_validation_in_other_processes():
    pipeline = make_pipeline(StandardScaler(), NetClassifier(ensemble=2, epochs=30))
    assert cross_val_score(pipeline, *load_iris(return_X_y=True), cv=2, n_jobs=2).min() > 0.9
    regressor = NetRegressor(ensemble=2)
    assert cross_val_score(regressor, *load_diabetes(return_X_y=True), cv=2, n_jobs=2).min() > 0.35


@pytest.mark.reference
@pytest.mark.parametrize(
    "labels",
    [[10, 9], [False, True], [1.0, 2.0], ["NA", "None"], ["1", "1.0"], ["", " "], ["Yes", "yes"], np.array(["2024-01-01", "2023-01-01"], "M8[D]")],
    ids=str,
)  # fmt: skip
def test_labels_come_back_as_they_went_in(labels):
    y = np.array(labels)[(X[:, 0] > 0).astype(int)]
    fitted = NetClassifier(**QUICK).fit(X, y)
    answers = fitted.predict(X)
    assert answers.dtype == y.dtype
    assert (answers == y).mean() > 0.9  # Though the first column gives the target away.
    assert (fitted.classes_[fitted.predict_proba(X).argmax(axis=1)] == answers).all()


def test_a_rare_label_keeps_its_column_and_gets_no_threshold():
    y = np.where(X[:, 0] > 1.5, "rare", "common")
    assert NetClassifier(**QUICK).fit(X, y).model_.heads[0].threshold is None
    y[0] = "once"
    assert NetClassifier(**QUICK).fit(X, y).predict_proba(X).min() > 0


@pytest.mark.reference
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_frame_goes_in_with_its_types(frame, tmp_path):
    penguins = pd.read_csv(ROOT / "sample_data/penguins.csv")
    rows, y = frame(penguins.drop(columns="species")), penguins["species"]
    fitted = pickle.loads(pickle.dumps(NetClassifier(**QUICK).fit(rows, y)))
    assert fitted.score(rows, y) > 0.95
    netcli.save(fitted.model_, tmp_path / "model")
    answers = netcli.predict(tmp_path / "model", ROOT / "sample_data/penguins.csv")
    np.testing.assert_allclose(
        answers["probabilities"]["Gentoo"], fitted.predict_proba(rows)[:, 2], atol=1e-5
    )


@pytest.mark.parametrize("spec", [None, {"layers": [8, "relu", "linear"]}])
@pytest.mark.parametrize("heavy", [9, 9.5])
def test_weights_move_the_answer(spec, heavy):
    x = X[:60].repeat(2, axis=0)  # Each row has both targets, so a net cannot memorise either.
    y = np.arange(120) % 2 * 100 - 50 + x[:, 0]
    weights = np.where(y > 0, heavy, 1)
    answers = NetRegressor(spec, validation=0, ensemble=1, epochs=60).fit(x, y, weights).predict(x)
    assert answers.mean() == pytest.approx(np.average(y, weights=weights), abs=12)


def test_several_targets_keep_their_order():
    y = np.column_stack([1000 + X[:, 0], -X[:, 1]])
    assert NetRegressor(ensemble=1, epochs=40).fit(X, y).score(X, y) > 0.9


def test_a_spec_of_ones_own_may_order_the_labels():
    y = np.where(X[:, 0] > 0, "a", "b")
    decoder = {"type": "class", "labels": ["b", "a"]}
    fitted = NetClassifier(SOFTMAX | {"output": {"decoder": decoder}}, epochs=30).fit(X, y)
    assert ((fitted.predict_proba(X)[:, 0] > 0.5) == (y == "a")).mean() > 0.9
    decoder["labels"] = ["b", "a", "c"]
    with pytest.raises(ValueError, match="labels that y has"):
        clone(fitted).set_params(spec=SOFTMAX | {"output": {"decoder": decoder}}).fit(X, y)


def test_a_row_is_answered_alike_wherever_it_stands():
    fitted = NetClassifier(ensemble=2, epochs=2).fit(X, X[:, 0] > X[:, 1])
    alone = np.concatenate([fitted.predict_proba(X[[at]]) for at in range(9)])
    np.testing.assert_allclose(alone, fitted.predict_proba(X)[:9], rtol=1e-10)


def test_notices_are_warnings_and_bad_input_a_value_error():
    frame = pd.DataFrame({"size": X[:, 0], "kind": ["a", "b"] * 60})
    fitted = NetRegressor(**QUICK).fit(frame, X[:, 1])
    with pytest.warns(UserWarning, match="unseen label") as caught:
        fitted.predict(frame.assign(kind="c"))
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match='row 1: column "size" holds "big"'):
        fitted.predict(frame.assign(size="big"))


@pytest.mark.parametrize(("dtype", "kind"), [("Int64", "i"), ("boolean", "b")])
def test_nullable_labels_keep_their_kind(dtype, kind):
    y = pd.Series(X[:, 0] > 0).astype(dtype)
    assert NetClassifier(**QUICK).fit(X, y).predict(X).dtype.kind == kind


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
def test_a_blank_label_is_refused(blank):
    with pytest.raises(ValueError, match="y has missing values"):
        NetClassifier().fit(X, np.array(["a", "b", blank] * 40, object))


def test_a_warning_names_the_row_as_it_was_given_and_weights_need_none():
    y = np.random.default_rng(1).normal(size=len(X))
    wild, weights = X.copy(), np.linspace(0.5, 1, len(y))
    wild[6, 0] = 1e9
    with pytest.warns(UserWarning) as caught:
        NetRegressor(**QUICK, validation=0.9).fit(wild, y, sample_weight=weights)
    assert [str(each.message) for each in caught] == [
        'X: column "1": 1 value far outside the training range, at X: row 7.'
    ]
    assert caught[0].filename == __file__


def test_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "netcli.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"\.\[sklearn\]"):
        __import__("netcli.sklearn")


@pytest.mark.parametrize("spec", [None, {"input": {"encoder": "number"}, "layers": ["linear"]}])
def test_a_regressor_learns_from_every_row(spec):
    wild, y = X.copy(), np.where(X[:, 0] < -0.5, -1, 3 + X[:, 1] ** 2)
    wild[0, 1] = 1e6
    fitted = NetRegressor(spec, ensemble=1, epochs=100).fit(wild, y)
    assert fitted.model_.training["rows"] == len(y)
    assert fitted.predict([[-2, 0]]) < 0
    y[[3, 4]] = 1e5, 1e9
    assert NetRegressor(spec, **QUICK).fit(X, y).model_.training["rows"] == len(y)


def test_integer_column_names_are_matched_by_name_or_refused():
    x = np.random.default_rng(0).normal(size=(60, 3))
    frame, y = pd.DataFrame(x), x[:, 0] + x[::-1, 1]
    named, unnamed = (NetRegressor(epochs=1, ensemble=1).fit(each, y) for each in (frame, x))
    for same in (frame[[2, 0, 1]], x):
        np.testing.assert_allclose(named.predict(same), named.predict(frame))
    np.testing.assert_allclose(unnamed.predict(frame), unnamed.predict(x))
    with pytest.raises(ValueError, match='no column "0"'):
        named.predict(frame.set_axis([1, 2, 3], axis=1))
    with pytest.raises(ValueError, match="out of order"):
        unnamed.predict(frame[[2, 0, 1]])


def test_an_array_of_numbers_and_labels_gives_no_warning():
    x = np.random.default_rng(0).normal(size=(60, 3)).astype(object)
    x[:, 1] = ["a", "b"] * 30
    fitted = NetRegressor(epochs=1, ensemble=1).fit(x, np.random.default_rng(1).normal(size=60))
    with warnings.catch_warnings(action="error"):
        assert fitted.predict(x).shape == (60,)
