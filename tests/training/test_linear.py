"""The optimizer lbfgs, against scikit-learn's linear models and through the commands."""

import numpy as np
import pytest
from sklearn import linear_model as reference
from sklearn.metrics import mean_pinball_loss
from sklearn.preprocessing import StandardScaler

import netcli

ALPHA, ROWS = 0.03, 120
RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(ROWS, 5)) @ RANDOM.normal(size=(5, 5)) * [1, 30, 0.1, 1, 5] + 2).round(3)
SCALED = StandardScaler().fit_transform(X)
SIGNAL = SCALED @ [0.8, -0.5, 0, 0, 0.3]
NUMBERS = SIGNAL + RANDOM.normal(size=ROWS) / 2
COUNTS = RANDOM.poisson(np.exp(SIGNAL)).astype(float)
CLASSES = np.digitize(NUMBERS, [-0.3, 0.6])
COLUMNS = {f"x{index}": column for index, column in enumerate(X.T)}
UNSCALED = {"type": "number", "mean": 0, "std": 1}
TIGHT = {"tol": 1e-10, "max_iter": 100_000}


def fitted(y, ending=(), penalty="l2", weights=None, **training):
    """Fit the five columns on every row, and return the coefficients of the scaled ones."""
    optimizer = {"type": "lbfgs", "penalty": penalty, "alpha": ALPHA}
    spec = {
        "input": {"columns": list(COLUMNS)},
        "layers": ["linear", *ending],
        "output": {"target": "y", "decoder": "class" if ending else UNSCALED},
        "training": {"optimizer": optimizer, "validation": 0} | training,
    }
    extra = {} if weights is None else {"w": weights}
    tensors = netcli.train(spec, COLUMNS | {"y": y} | extra).tensors
    weight, bias = tensors["0.weight"], tensors["0.bias"]
    return weight * X.std(axis=0), bias + weight @ X.mean(axis=0)


def assert_same(found, model, atol=2e-3):
    np.testing.assert_allclose(found[0].ravel(), model.coef_.ravel(), atol=atol)
    np.testing.assert_allclose(found[1], np.ravel(model.intercept_), atol=atol)


@pytest.mark.parametrize(
    ("penalty", "model"),
    [
        # scikit-learn halves the squared error, and Ridge sums it.
        ("l2", reference.Ridge(ALPHA * ROWS / 2)),
        ("l1", reference.Lasso(ALPHA / 2, **TIGHT)),
        ("elasticnet", reference.ElasticNet(ALPHA / 2, **TIGHT)),
    ],
)
def test_squared_error_gives_the_reference_coefficients(penalty, model):
    found = fitted(NUMBERS, penalty=penalty)
    assert_same(found, model.fit(SCALED, NUMBERS))
    assert np.array_equal(found[0].ravel() == 0, model.coef_ == 0)


@pytest.mark.parametrize(
    ("loss", "model"),
    [
        ("poisson", reference.PoissonRegressor(alpha=ALPHA, **TIGHT)),
        ("tweedie", reference.TweedieRegressor(power=1.5, alpha=ALPHA, **TIGHT)),
    ],
)
def test_deviances_give_the_reference_coefficients(loss, model):
    assert_same(fitted(COUNTS, loss=loss), model.fit(SCALED, COUNTS))


@pytest.mark.parametrize(
    ("loss", "level", "alpha"),
    [("mae", 0.5, ALPHA / 2), ({"type": "quantile", "level": 0.8}, 0.8, ALPHA)],
)
def test_absolute_losses_come_near_the_linear_program(loss, level, alpha):
    model = reference.QuantileRegressor(quantile=level, alpha=alpha).fit(SCALED, NUMBERS)

    def objective(weight, bias):
        predictions = SCALED @ weight.ravel() + bias
        return mean_pinball_loss(NUMBERS, predictions, alpha=level) + alpha * np.abs(weight).sum()

    # The solver rounds the loss's corner, which moves the weights along a nearly flat valley.
    found = objective(*fitted(NUMBERS, penalty="l1", loss=loss))
    assert found == pytest.approx(objective(model.coef_, model.intercept_), rel=1e-3)


def test_logistic_regression_with_sample_and_class_weights():
    y, weights = (NUMBERS > 0.4).astype(int), np.resize([0.5, 1.5], ROWS)
    loss = {"type": "binary_cross_entropy", "class_weights": [1, 3]}
    found = fitted(y, ["sigmoid"], weights=weights, row_weights="w", loss=loss)
    model = reference.LogisticRegression(C=1 / (ALPHA * ROWS), **TIGHT)
    assert_same(found, model.fit(SCALED, y, weights * (1 + 2 * y)))


def test_multinomial_logistic_regression():
    weight, bias = fitted(CLASSES, ["softmax"])
    model = reference.LogisticRegression(C=1 / (ALPHA * ROWS), **TIGHT).fit(SCALED, CLASSES)
    assert_same((weight, bias - bias.mean()), model)
