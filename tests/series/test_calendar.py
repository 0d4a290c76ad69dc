"""Peaks on fixed dates, on moving holidays and on flagged days land on their day, at their size."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netcli
from netcli.forecasting.calendar import holiday_days
from netcli.forecasting.encoder import encoder_of
from netcli.notices import listening
from tests.series.tables import exported_forecast, forecast, spec

EASTERS = pd.to_datetime(
    ["2016-03-27", "2017-04-16", "2018-04-01", "2019-04-21", "2020-04-12", "2021-04-04", "2022-04-17", "2023-04-09", "2024-03-31"]
)  # fmt: skip
THANKSGIVINGS = pd.to_datetime(["2021-11-25", "2022-11-24", "2023-11-23", "2024-11-28"])
DAY = pd.Timedelta(days=1)


def noise(count, size=0.02):
    return np.random.default_rng(0).normal(1, size, count)


def trained(table, horizon, **series):
    """A model of all but the last `horizon` rows, and its forecast of those."""
    net = spec(horizon=horizon, **{"history": 28} | series)
    model = netcli.train(net, table[:-horizon], validation=0)
    return model, forecast(model, table[:-horizon])["prediction"]


@pytest.mark.parametrize(
    "values",
    [
        lambda usual, is_peak: usual * np.linspace(1, 3, len(usual)) * (1 + 4 * is_peak),
        lambda usual, is_peak: usual + 300 * is_peak,
        lambda usual, is_peak: usual - 110 - 50 * is_peak,
        lambda usual, is_peak: usual * ~is_peak,
    ],
    ids=["times five", "300 more", "negative", "closed"],
)
def test_a_fixed_date_lands_on_its_day_after_a_leap_day(values, tmp_path):
    dates = pd.date_range("2021-01-01", "2024-03-20")
    usual, is_peak = (
        100 + 30 * (dates.day_of_week > 4),
        (dates.month == 3) & dates.day.isin([12, 13]),
    )
    table = pd.DataFrame({"date": dates, "y": values(usual * noise(len(dates), 0.01), is_peak)})
    model, found = trained(table, 10)
    assert_allclose(found, table["y"][-10:], rtol=0.05, atol=4)
    # The peak is not repeated in the week after it.
    after = values(
        100 + 30 * (pd.date_range("2021-01-01", "2024-03-30").day_of_week > 4), np.False_
    )
    assert_allclose(forecast(model, table)["prediction"], after[-10:], rtol=0.05, atol=4)
    for rows in (table[:-10], table):
        expected = forecast(model, rows)["prediction"]
        assert_allclose(exported_forecast(model, rows, "D", tmp_path)[0], expected, atol=0.01)


def test_noise_and_a_lone_peak_are_not_calendar_effects():
    table = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=1200), "y": noise(1200)})
    table.loc[500, "y"] = 1.5
    assert encoder_of(trained(table, 7)[0].signature).calendar is None


@pytest.fixture(scope="module")
def black_friday():
    dates = pd.date_range("2021-01-01", "2024-12-02")
    gains = 1 + 5 * dates.isin(THANKSGIVINGS + DAY) - 0.9 * dates.isin(THANKSGIVINGS)
    table = pd.DataFrame({"date": dates, "y": 100 * gains * noise(len(dates))})
    return table, *trained(table, 14, holidays="US")


def test_a_moving_holiday_and_the_day_after_it(black_friday):
    table, _, found = black_friday
    assert_allclose(found, table["y"][-14:], rtol=0.07, atol=2)


def test_easter_is_found_where_it_is_no_public_holiday():
    dates = pd.date_range("2021-01-01", "2024-04-03")
    y = 100 * (1 + dates.isin(EASTERS - DAY)) * noise(len(dates))
    _, found = trained(pd.DataFrame({"date": dates, "y": y}), 10, holidays="US")
    assert_allclose(found, y[-10:], rtol=0.07)


def test_forecasts_need_no_holiday_library_but_training_does(black_friday, monkeypatch):
    table, model, found = black_friday
    monkeypatch.setitem(sys.modules, "holidays", None)
    assert forecast(model, table[:-14])["prediction"].equals(found)
    with pytest.raises(netcli.NetcliError, match="`holidays` extra"):
        trained(table, 14, holidays="US")


def test_dates_beyond_the_models_calendar_get_a_notice(black_friday):
    table, model, _ = black_friday
    with listening((notices := []).append):
        forecast(model, table[:99].assign(date=pd.date_range("2060-01-01", periods=99)))
    assert "knows holidays and fixed dates from 2011-01-01 to 2054-12-31" in notices[0]


def test_the_locale_changes_no_holiday(monkeypatch):
    def days(language):
        monkeypatch.setenv("LANGUAGE", language)
        return [each.tolist() for each in holiday_days("de-by", range(2005, 2010))]

    assert days("uk") == days("en_US") == days("de")
    assert len(days("de")) > len(holiday_days("DE", range(2005, 2010)))


@pytest.mark.parametrize(
    ("code", "dates", "cause"),
    [
        ("Narnia", pd.date_range("2024-01-01", periods=60), 'no holidays are known for "Narnia"'),
        ("DE-XX", pd.date_range("2024-01-01", periods=60), 'Give DE alone, or with one of .*"BY"'),
        ("US", np.arange(60), "holidays need dates"),
    ],
)
def test_holidays_that_cannot_be_used_are_refused(code, dates, cause):
    with pytest.raises(netcli.NetcliError, match=cause):
        trained(pd.DataFrame({"date": dates, "y": noise(60)}), 3, holidays=code)


@pytest.mark.parametrize("frequency", ["W-MON", "W-SUN", "MS", "ME"])
def test_easter_moves_between_weeks_and_months(frequency, tmp_path):
    days = pd.date_range("2016-01-04", "2024-05-05")
    daily = pd.Series(100 * noise(len(days)) + 900 * days.isin(EASTERS - 2 * DAY), days)
    sides = {"label": "left", "closed": "left"} if frequency == "W-MON" else {}
    table = daily.resample(frequency, **sides).mean()[:-1].rename_axis("date").reset_index(name="y")
    model, found = trained(table, 6, holidays="DE", history=24)
    assert table["y"][-6:].max() > 125
    assert_allclose(found, table["y"][-6:], rtol=0.05)
    assert_allclose(exported_forecast(model, table[:-6], frequency, tmp_path)[0], found, rtol=1e-4)


def test_a_holiday_has_hours_of_its_own(tmp_path):
    """Nobody commutes on one, and the other hours are as usual."""
    times = pd.date_range("2024-01-01", "2024-07-04 23:00", freq="h")
    days_off = pd.to_datetime(["2024-01-01", "2024-01-15", "2024-02-19", "2024-05-27", "2024-06-19", "2024-07-04"])  # fmt: skip
    is_rush = times.hour.isin([7, 8, 17]) & ~times.normalize().isin(days_off)
    table = pd.DataFrame({"date": times, "y": (100 + 200 * is_rush) * noise(len(times))})
    model, found = trained(table, 24, holidays="US", history=48)
    assert_allclose(found, 100, rtol=0.25)
    assert_allclose(exported_forecast(model, table[:-24], "h", tmp_path)[0], found, rtol=1e-4)


def test_a_flag_and_not_its_usual_date_gets_the_peak():
    dates = pd.date_range("2021-01-01", "2024-11-15")
    sale = dates.isin(pd.to_datetime(["2021-11-11", "2022-11-11", "2023-11-11", "2024-11-13"]))
    table = pd.DataFrame(
        {"date": dates, "sale": sale * 1, "y": (100 + 900 * sale) * noise(len(sale))}
    )
    past = table.assign(y=table["y"][:-7])
    model = netcli.train(spec(horizon=7, history=28, known="sale"), past)
    assert_allclose(forecast(model, past)["prediction"], table["y"][-7:], rtol=0.1)
