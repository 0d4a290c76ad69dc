"""The forecasts beside the net: what they give, how they are weighed, and what they may not see."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netcli
from netcli.forecasting.encoder import encoder_of
from netcli.forecasting.smoothing import Smoothing
from tests.series.tables import exported_forecast, forecast, shops, spec, with_future

BLEND = ["smoothing", "seasonal_naive"]
SEASON = np.array([0.7, 0.8, 1.2, 0.8, 0.9, 0.9, 1, 1, 1.1, 1.2, 1.6, 3])


def months(count, growth=1.015):
    y = 100 * growth ** np.arange(count) * np.resize(SEASON, count)
    y *= np.random.default_rng(0).normal(1, 0.02, count)
    return pd.DataFrame({"date": pd.date_range("2015-01-01", periods=count, freq="MS"), "y": y})


def smoothed(values, horizon, season):
    values = np.array([values], float)
    return Smoothing(values.size, horizon, season).forecast(values, np.ones_like(values))[0]


def with_weights(model, **weights):
    encoder = encoder_of(model.signature)
    state = {**encoder.state, "blend": encoder.state["blend"] | {"weights": weights}}
    features = [replace(model.features[0], encoder=encoder.replace(state=state))]
    return replace(model, signature=replace(model.signature, features=features))


def test_smoothing_continues_levels_trends_and_both_kinds_of_season():
    steps, noise = np.arange(72), np.random.default_rng(0).normal(1, 0.01, 60)
    season = np.resize(SEASON, 72)
    for truth in (50 + 0 * steps, 3 * steps - 90, 20 * season - steps, 100 * 1.02**steps * season):
        assert_allclose(
            smoothed(truth[:60] * noise, 12, 12), truth[60:], atol=0.03 * np.abs(truth).max()
        )
    assert (smoothed([7] * 9, 3, 4) == 7).all()


def test_a_broad_peak_of_two_seasons_is_not_taken_for_a_trend():
    weeks = np.arange(143)
    y = 9 + 40 * np.exp(-(((weeks % 52 - 30) / 2.5) ** 2))
    y *= np.exp(np.random.default_rng(0).normal(0, 0.05, 143))
    assert_allclose(smoothed(y[16:135], 8, 52), y[135:], rtol=0.25)


def test_smoothing_keeps_the_forecasts_that_saved_models_gave():
    assert_allclose(
        smoothed([3, 9, 4, 11, 6, 12, 6, 15], 3, 2), [7.636507, 15.067312, 8.139005], rtol=1e-6
    )


def test_padding_before_a_short_series_is_not_read():
    values, is_used = months(60)["y"].to_numpy()[None], (np.arange(60.0) >= 35)[None] * 1.0
    found = Smoothing(60, 6, 12).forecast(values, is_used)[0]
    assert_allclose(found, smoothed(values[0, 35:], 6, 12))


def test_three_growing_years_are_forecast_by_their_trend_and_season(cli):
    table = months(48)
    table[:36].to_csv("t.csv", index=False)
    cli("new t.csv --target y --time date --horizon 12 -o s.yaml")
    summary = cli("train s.yaml t.csv").stdout
    assert "the level, trend and season model" in summary
    said = next(line for line in summary.splitlines() if "the level, trend" in line)
    assert said in cli("info s.safetensors").stdout
    y = table["y"].to_numpy()
    errors = forecast("s.safetensors", "t.csv")["prediction"] - y[36:]
    assert np.abs(errors).mean() < 0.5 * np.abs(y[24:36] - y[36:]).mean()


def test_less_than_a_season_is_not_repeated():
    table = months(5).assign(y=[1.0, 2, 3, 4, 5])
    assert forecast(netcli.train(spec(blend=BLEND), table), table)["prediction"].min() > 5


def test_a_season_that_only_repeats_is_left_to_the_seasonal_naive_forecast():
    """The net's history is too short to hold it, and it is too long to be smoothed."""
    y = np.resize(np.random.default_rng(0).normal(size=130), 900)
    table = pd.DataFrame({"date": np.arange(900), "y": y})
    model = netcli.train(spec(season=130, history=10, blend=BLEND), table)
    assert model.signature.describe_method(model.training) == [
        "The seasonal naive method forecasts best, so it is used."
    ]
    assert_allclose(forecast(model, table)["prediction"], y[-130:-127], rtol=1e-5)


def test_no_validation_value_reaches_the_shares_or_the_calendar():
    dates = pd.date_range("2021-01-01", periods=1000)
    y = np.random.default_rng(0).normal(size=1000).cumsum() + 100 + 50 * (dates.day_of_year == 9)
    table, net = pd.DataFrame({"date": dates, "y": y}), spec(history=14, blend=BLEND, holidays="US")
    first = netcli.train(net, table, refit=False)
    table.loc[1000 - first.training["validation_rows"] - 2 :, "y"] = 100.0 + np.arange(1000)[1000 - first.training["validation_rows"] - 2 :] % 7  # fmt: skip
    states = [encoder_of(m.signature).state for m in (first, netcli.train(net, table, refit=False))]
    assert {"blend", "calendar"} <= states[0].keys()
    assert states[0] == states[1]


@pytest.fixture(scope="module")
def blended():
    """A model of `shops` in which every forecast has a share."""
    net = spec(group="shop", known="promo", history=14, blend=BLEND)
    model = netcli.train(net, shops(40))
    assert "effects" in encoder_of(model.signature).state["blend"]
    return with_weights(model, net=0.2, smoothing=0.5, seasonal_naive=0.3)


def test_every_forecast_of_a_blend_knows_the_promotions(blended):
    table = shops(130)
    answers = forecast(blended, with_future(table)).merge(table)
    assert answers["promo"].any()
    assert_allclose(answers["prediction"], answers["y"], rtol=0.06)


def test_no_value_after_the_origin_or_of_another_series_changes_a_blend(blended):
    table = shops(60)
    own = table[60:90].copy()  # It is shorter than what the smoothing reads.
    own.loc[[83, 84], "y"] = np.nan
    expected = forecast(blended, with_future(own))["prediction"]
    assert_allclose(forecast(blended, with_future(pd.concat([table[:60], own])))["prediction"][3:], expected)  # fmt: skip
    for factor in (1, 3):
        changed = pd.concat([own, table[90:].assign(y=table["y"] * factor)])
        changed.loc[87:89, "y"] = 0  # So that the error is the forecast.
        scores = netcli.evaluate(blended, changed, from_=own["date"][87], to=own["date"][89])
        assert scores["mae"] == pytest.approx(expected.mean(), rel=1e-6)


@pytest.mark.parametrize(
    ("days", "size", "shift"), [(5, 1, 0), (25, 1, -32), (60, 1, 0), (20, 0, 4)]
)
def test_onnx_blends_as_netcli_does(blended, days, size, shift, tmp_path):
    table = shops(days + 3, sizes=[size]).assign(
        y=lambda t: t["y"].mask(t.index == days - 3) + shift
    )
    table = with_future(table)
    expected = forecast(blended, table, interval=0.8)
    found = exported_forecast(blended, table, "D", tmp_path, interval=0.8)
    assert_allclose(found, expected[["prediction", "lower", "upper"]].T, rtol=1e-4, atol=1e-4)


def test_a_net_that_gains_nothing_stops_after_its_first_hundred_steps():
    table = {"date": np.arange(600), "y": np.random.default_rng(0).normal(size=600)}
    net = spec(history=30) | {"training": {"epochs": 9, "batch_size": 8, "learning_rate": 0.01}}
    member = netcli.train(net, table).training["members"][0]
    assert (member["best_epoch"], len(member["history"])) == (0, 2)


def opening_hours(weeks=8):
    """Hourly orders, from 11 to 22 on every day but Sunday."""
    dates = pd.date_range("2024-01-01", periods=weeks * 168, freq="h")
    is_open = (dates.hour >= 11) & (dates.hour < 22) & (dates.day_of_week < 6)
    y = np.random.default_rng(0).poisson(9, len(dates)) * is_open
    return pd.DataFrame({"date": dates, "y": y * 1.0})


def test_hours_that_are_always_shut_are_forecast_as_0_until_they_open(tmp_path):
    table = opening_hours()
    model = netcli.train(spec(history=336, horizon=48), table[:-48])
    past, is_shut = table[:-48].copy(), table["y"].to_numpy()[-48:] == 0
    found = forecast(model, past, interval=0.9)[["prediction", "lower", "upper"]]
    assert not found[is_shut].any(axis=None)
    assert_allclose(found["prediction"][~is_shut], 9, atol=3)
    assert_allclose(exported_forecast(model, past, "h", tmp_path, interval=0.9), found.T, atol=1e-3)
    past.loc[len(past) + 36 - 168, "y"] = 9  # Last Sunday at noon.
    assert forecast(model, past, interval=0.9)["upper"][36] > 0


def test_sparse_sales_are_not_taken_for_shut_hours():
    table = opening_hours().assign(y=np.random.default_rng(0).poisson(0.1, 8 * 168))
    found = forecast(netcli.train(spec(history=336, horizon=48), table), table, interval=0.9)
    assert (found["upper"] > 0).all()
    assert found["prediction"].mean() == pytest.approx(table["y"][-168:].mean(), rel=0.3)


def test_a_band_widens_when_days_differ_though_the_hours_move_as_before():
    hours, random = np.arange(24 * 40), np.random.default_rng(0)
    y = random.normal(size=len(hours)).cumsum()
    table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=len(y), freq="h"), "y": y})
    model = netcli.train(spec(history=96), table)
    # Both move by 1 an hour, but only the first repeats each day.
    tables = (table.assign(y=np.abs(hours % period - period / 2) - 50) for period in (24, 48))
    alike, unlike = (forecast(model, each, interval=0.9).eval("upper - lower") for each in tables)
    assert (unlike > 2 * alike).all()
