"""What a forecast is made from, how it is scored, and what it is not allowed to see."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import netcli
from netcli.forecasting.encoder import choose_history, find_season
from netcli.forecasting.times import Step
from netcli.forecasting.windows import fill
from netcli.notices import listening
from tests.series.tables import WEEK, forecast, shops, spec, with_future


def test_groups_of_any_size_get_their_pattern_and_their_promotions(shop_model):
    table = shops(130)
    answers = forecast(shop_model, with_future(table)).merge(table)
    assert list(answers["date"]) == ["2024-05-07", "2024-05-08", "2024-05-09"] * 2
    assert answers["promo"].any()
    assert_allclose(answers["prediction"], answers["y"], rtol=0.04)


def test_the_order_of_the_rows_changes_nothing(shop_model):
    model = netcli.train(
        spec(group="shop", known="promo", history=21), shops().sample(frac=1, random_state=0)
    )
    table = with_future(shops())
    assert forecast(model, table[::-1]).equals(forecast(shop_model, table))


def test_no_value_after_the_origin_changes_a_forecast(shop_model):
    """It is scored from a file that goes on past the origin, with a blank to fill just before."""
    table = shops()[:120].assign(seen=np.arange(120.0) % 11, size=3.0)
    table.loc[[97, 98], "y"] = np.nan
    model = netcli.train(spec(layers=[8, "tanh", "linear"], horizon=1, history=14), table)
    expected = forecast(model, table[:100])["prediction"][0]
    for factor in (1, -1000):
        changed = table.copy()
        changed.loc[100:, ["y", "seen", "size", "promo"]] *= factor
        changed.loc[100, "y"] = 0  # So that the error is the forecast.
        day = table["date"][100]
        assert netcli.evaluate(model, changed, from_=day, to=day)["mae"] == pytest.approx(
            expected, rel=1e-6
        )


@pytest.mark.parametrize("history", [21, 114])  # The longer leaves only windows that are cut short.
def test_no_held_out_value_reaches_the_weights_or_the_scaling(history):
    table, net = (
        shops().assign(seen=np.arange(240.0) % 11),
        spec(group="shop", known="promo", history=history),
    )
    net["layers"] = [{"type": "autoregression", "recent": 2}]
    net["training"] |= {"refit": False}
    first = netcli.train(net, table)
    is_held_out = (
        table.groupby("shop").cumcount(ascending=False) < first.training["validation_rows"] / 2 + 2
    )
    table.loc[is_held_out, ["y", "seen", "promo"]] *= -2
    second = netcli.train(net, table)
    assert first.training["scores"]["mae"] < second.training["scores"]["mae"] / 10
    assert first.features[0].encoder.state == second.features[0].encoder.state
    for name, values in first.tensors.items():
        assert_array_equal(values, second.tensors[name])


def test_scores_equal_those_worked_out_by_hand(shop_model):
    table = shops()
    scores = netcli.evaluate(shop_model, table, from_="2024-04-20", to="2024-04-24")
    errors = {"net": [], "last_value": [], "seasonal_naive": [], "mean": [], "usual": []}
    for _, rows in table.groupby("shop"):
        y = rows["y"].to_numpy()
        for first in (110, 111, 112):  # The 20th of April is day 110, from 0.
            actual, ours = (
                y[first : first + 3],
                forecast(shop_model, with_future(rows[: first + 3])),
            )
            errors["net"].append(ours["prediction"] - actual)
            errors["last_value"].append(y[first - 1] - actual)
            errors["seasonal_naive"].append(y[first - 7 : first - 4] - actual)
            errors["mean"].append(y[first - 21 : first].mean() - actual)
            errors["usual"].append([np.abs(y[7:first] - y[: first - 7]).mean()])
    assert scores["rows"] == 6
    for name, own in ({"net": scores} | scores["baselines"]).items():
        gaps = np.abs(errors[name])
        expected = {
            "rmse": np.sqrt(np.mean(gaps**2)),
            "mae": gaps.mean(),
            "mase": np.mean(gaps / errors["usual"]),
        }
        assert own["targets"]["y"] == pytest.approx(expected, rel=1e-4)
        assert own["mae"] == own["targets"]["y"]["mae"]


def test_a_gap_is_a_blank_and_both_are_counted(shop_model):
    table, notices = with_future(shops()[:120].assign(promo=0)), []
    blanked = table.assign(y=table["y"].mask(table.index.isin([110, 111])))
    with listening(notices.append):
        assert forecast(shop_model, blanked).equals(forecast(shop_model, table.drop([110, 111])))
    assert '"y": 2 missing values' in notices[0]
    assert "2 steps of 1 day with no row" in notices[1]


def test_blanks_are_filled_from_the_nearest_period_before_or_after():
    _ = np.nan
    assert_array_equal(fill(np.array([_, 2, 3, _, _, _, 7]), 1), [2, 2, 3, 3, 3, 3, 7])
    assert_array_equal(fill(np.array([_, 2, _, 4, _, _, _]), 3), [4, 2, 2, 4, 2, 2, 4])


def test_new_and_short_groups_get_what_is_possible(shop_model):
    table, notices = (
        with_future(shops(17, sizes=(5, 1, 1)).assign(promo=0, y=lambda t: t["y"].round(-1))),
        [],
    )
    table = table.replace({"s0": "new"}).drop(range(17, 30))
    table.loc[table["shop"] == "s2", "y"] = np.nan
    with listening(notices.append):
        answers = forecast(shop_model, table).groupby("shop")["prediction"].mean()
    assert answers["s1"] == table["y"][30]
    assert 140 < answers["new"] < 200
    assert '"s2" has no value of the target' in notices[0]
    assert '"new" is shorter than the history' in notices[1]


def test_groups_that_differ_only_in_spelling_are_named(shop_model):
    with pytest.raises(netcli.NetcliError, match='"S0", "s0" in column "shop" differ only'):
        forecast(shop_model, with_future(shops()).replace({"s1": "S0"}), strict=True)


def test_a_group_that_ended_long_ago_is_named():
    table, notices = shops(40).drop(columns="promo"), []
    model = netcli.initialize(spec(group="shop", history=7), table)
    with listening(notices.append):
        forecast(model, table[:-2])
        assert not notices
        assert forecast(model, table[:-3])["date"].iloc[-1] == table["date"].iloc[-1]
    assert 'shop "s1" ends early' in notices[0]


def test_known_columns_need_future_rows(shop_model):
    with pytest.raises(
        netcli.NetcliError, match=r'shop "s0" lacks the values of "promo".* has them for 2 after'
    ):
        forecast(shop_model, with_future(shops(), 2))
    table = with_future(shops())
    with pytest.raises(netcli.NetcliError, match="has them for 0 after"):
        forecast(shop_model, table.assign(promo=table["promo"].mask(table["y"].isna())))


def test_constants_trends_and_rare_sales():
    steps, sales = np.arange(80), np.random.default_rng(0).poisson(0.2, 80)
    table = {"date": steps, "same": np.full(80, 0.1), "line": 1e9 + 2 * steps, "sales": sales}
    assert_allclose(
        netcli.predict(netcli.train(spec("line"), {k: table[k] for k in ("date", "line")}), table)[
            "prediction"
        ]
        - 1e9,
        [160, 162, 164],
        atol=0.1,
    )
    model = netcli.train(spec(["same", "sales"], layers=["linear"]), table)
    answers = netcli.predict(model, table, interval=0.9)
    assert_array_equal(answers["upper"]["same"], np.float32(0.1))
    assert min(answers["prediction"]["sales"]) >= min(answers["lower"]["sales"]) == 0


def test_intervals_widen_and_hold_their_share():
    walks = (
        np.random.default_rng(0).normal(size=(150, 46)).cumsum(axis=1)
        * np.geomspace(1, 1e4, 150)[:, None]
    )
    table = pd.DataFrame(
        {"id": np.arange(150).repeat(46), "date": np.tile(np.arange(46), 150), "y": walks.ravel()}
    )
    past = table[table["date"] < 40]
    answers = forecast(netcli.train(spec(group="id", horizon=6), past), past, interval=0.8)
    lower, upper = (answers[key].to_numpy().reshape(150, 6) for key in ("lower", "upper"))
    assert (np.diff(upper - lower) > 0).all()
    assert 0.73 < np.mean((lower < walks[:, 40:]) & (walks[:, 40:] < upper)) < 0.87


@pytest.mark.parametrize("steps", [1, 3, 9])
def test_intervals_hold_for_new_series_with_few_values(steps):
    model = netcli.train(spec(group="shop", history=21), shops().assign(promo=0))
    table = shops(steps + 3, np.geomspace(0.01, 1e6, 100)).assign(promo=0)
    answers = forecast(model, with_future(table), interval=0.9).merge(table)
    assert answers["y"].between(answers["lower"], answers["upper"]).mean() > 0.8
    assert (answers["upper"] < 4 * answers["y"]).all()


def test_a_band_narrows_as_a_series_stays_at_0(shop_model):
    tables = (with_future(shops(days, sizes=[0])) for days in (5, 12, 30))
    uppers = [forecast(shop_model, table, interval=0.9)["upper"][0] for table in tables]
    assert uppers[0] > uppers[1] > uppers[2] > 0


def test_a_column_that_leads_the_target_is_used():
    x = np.random.default_rng(0).normal(size=300)
    table = {"date": np.arange(300), "x": x, "y": np.roll(x, 3)}
    model = netcli.train(spec(layers=[{"type": "autoregression", "recent": 4}]), table)
    assert_allclose(forecast(model, table)["prediction"], x[-3:], atol=0.3)


@pytest.mark.reference
def test_a_draft_learns_the_year_and_a_curved_effect():
    random, days = np.random.default_rng(0), np.arange(1100)
    heat, year = random.normal(size=(3, 1100)), np.sin(2 * np.pi * days / 365.25)
    sizes, noise = np.array([[1], [30], [900]]), random.normal(size=heat.shape)
    y = sizes * (50 + 10 * year + np.resize(WEEK, 1100) + 6 * np.abs(heat) + noise)
    dates = np.tile(np.datetime64("2020-01-01") + days, 3)
    table = pd.DataFrame(
        {"id": np.arange(3).repeat(1100), "date": dates, "heat": heat.ravel(), "y": y.ravel()}
    )
    past = table[table["date"] < "2022-10-01"]
    draft = netcli.draft(past, target="y", time="date", group="id", known="heat", horizon=28)
    scores = netcli.evaluate(netcli.train(draft, past), table, from_="2022-10-01")
    # The noise alone gives a MASE of 0.19, and no linear effect of the heat could get below 0.65.
    assert scores["mase"] < 0.4


def test_fourteen_months_teach_the_year():
    dates = pd.date_range("2023-10-01", "2025-01-20")
    peak = 60 * np.exp(-(((dates.day_of_year - 180 + 8) % 365 - 180) ** 2) / 25**2)
    table = pd.DataFrame({"date": dates, "y": 100 + peak})
    table["y"] += np.random.default_rng(0).normal(0, 5, len(dates))
    model = netcli.train(spec(horizon=28), table[:426])
    # The backtest has seen less than a year, and must not make up the rest.
    assert model.training["scores"]["mae"] < 7
    scores = netcli.evaluate(model, table, from_="2024-12-01")
    assert scores["mae"] < 0.4 * scores["baselines"]["seasonal_naive"]["mae"]


def test_a_daily_series_may_follow_the_month():
    days = np.arange(530)
    y = 10 * np.sin(2 * np.pi * days / 30.44) + np.random.default_rng(0).normal(size=530)
    table = pd.DataFrame({"date": np.datetime64("2024-01-01") + days, "y": y})
    model = netcli.train(spec(horizon=14), table[:350])
    assert netcli.evaluate(model, table, from_="2024-12-16")["rmse"] < 1.3  # The noise gives 1.


def test_many_short_series_get_a_longer_history_than_one():
    def history(count):
        return choose_history(Step("month", 12), 1, 6, np.full(count, 30))

    assert (history(1), history(4), history(400)) == (12, 18, 23)


def test_a_mistyped_target_is_named_and_left_out():
    table, notices = shops(), []
    table.loc[50, "y"] = 1e12
    with listening(notices.append):
        model = netcli.train(spec(group="shop", known="promo", history=21), table)
    assert 'row 51: column "y" holds 1e+12' in notices[0]
    assert model.training["scores"]["mase"] < 0.2


def test_a_season_is_found_in_plain_numbers_only_where_there_is_one():
    noise = np.random.default_rng(0).normal(size=(200, 1))
    assert find_season(np.resize(WEEK, (200, 1)) + noise) == 7
    assert find_season(noise) == find_season(noise.cumsum(axis=0)) == 1


@pytest.mark.reference
def test_memory_follows_the_rows_and_not_the_windows():
    table = {"date": np.arange(60_000), "y": np.random.default_rng(0).normal(size=60_000)}
    tracemalloc.start()
    netcli.train(spec(layers=["linear"], history=2000), table, refit=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 60_000 * 2000 / 4  # A quarter of one channel of every window.


def test_a_long_history_is_fitted_by_its_newest_lags_and_those_of_its_season(monkeypatch):
    monkeypatch.setattr("netcli.forecasting.regression._MAX_LAGS", 40)
    random = np.random.default_rng(0)
    y = np.resize(random.normal(50, 10, 70), 803) + random.normal(0, 1, 803)
    table = pd.DataFrame({"date": np.arange(803), "y": y})
    model = netcli.train(spec(history=150, season=70), table[:-3], validation=0)
    assert_allclose(forecast(model, table[:-3])["prediction"], y[-3:], atol=4)


def test_a_very_short_series_has_a_band_that_widens_with_its_level():
    dates = pd.date_range("2021", periods=12, freq="QS")
    table = pd.DataFrame({"date": dates, "y": np.random.default_rng(0).normal(100, 5, 12)})
    model = netcli.train(spec(horizon=4), table)
    uppers = [forecast(model, table, interval=level)["upper"] for level in (0.8, 0.9, 0.95)]
    assert (np.diff(uppers, axis=0) > 0).all()
    with pytest.raises(netcli.NetcliError, match="needs 99 validation"):
        forecast(model, table, interval=0.99)
