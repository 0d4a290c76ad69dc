"""A series keeps its true peaks, and loses a typo alike in training and in forecasting."""

import numpy as np
import pandas as pd
import pytest

import netcli
from netcli.errors import NetcliError
from netcli.notices import listening
from tests.export.running import Exported

SPEC = {
    "series": {"time": "date", "group": "shop", "horizon": 3, "history": 28, "known": "sale"},
    "input": {"columns": "y"},
    "layers": ["autoregression"],
    "output": {"target": "y"},
    "training": {"epochs": 1},
}
DAYS = 400


def shop(name="a", level=100, sales=()):
    """With three future rows, of which the second is a sale day if there have been any."""
    y = level * np.random.default_rng(level).normal(1, 0.05, DAYS + 3)
    sale = np.isin(np.arange(DAYS + 3), [*sales, DAYS + 1]) * bool(sales)
    y[sale], y[DAYS:] = 30 * y[sale], np.nan
    dates = pd.date_range("2023-01-01", periods=DAYS + 3)
    return pd.DataFrame({"shop": name, "date": dates, "sale": sale * 1, "y": y.round()})


def heard(function, *arguments):
    with listening((notices := []).append):
        return function(*arguments), "\n".join(notices)


@pytest.fixture(scope="module")
def shops():
    table = pd.concat([shop("a", 100, [50, 150, 250]), shop("b", 5000)], ignore_index=True)
    return table, heard(netcli.train, SPEC, table)[0]


@pytest.mark.parametrize(
    "sales", [[60], [390], [60, 200], [50, 150, 250], [40, 110, 180, 250, 320]]
)
def test_the_next_sale_day_is_forecast_at_its_size(sales):
    model, notices = heard(netcli.train, SPEC, table := shop(sales=sales))
    assert "far from" not in notices
    assert netcli.predict(model, table)["prediction"] == pytest.approx([100, 3000, 100], rel=0.2)


@pytest.mark.parametrize(
    ("rows", "value"),
    [([398], 100_000), ([399], -9999), (list(range(370, 398)), -9999), ([800], 5_000_000)],
)
def test_a_typo_in_the_history_is_named_and_is_as_a_missing_value(shops, rows, value):
    table, model = shops
    wrong, blank = table.copy(), table.copy()
    wrong.loc[rows, "y"], blank.loc[rows, "y"] = value, np.nan
    found, notices = heard(netcli.predict, model, wrong)
    assert f'row {rows[0] + 1}: column "y" holds {value}' in notices
    assert (found["prediction"] == heard(netcli.predict, model, blank)[0]["prediction"]).all()
    scores = [heard(netcli.evaluate, model, each)[0]["rmse"] for each in (wrong, blank)]
    assert scores[0] == scores[1]
    with pytest.raises(NetcliError, match=f"row {rows[0] + 1}: .*--strict"):
        netcli.predict(model, wrong, strict=True)


def test_a_short_history_keeps_a_peak_like_those_of_training(shops):
    recent = shop()[-60:].reset_index(drop=True)
    recent.loc[40, "y"] = 3000
    assert "far from" not in heard(netcli.predict, shops[1], recent)[1]
    recent.loc[40, "y"] = 300_000
    assert "row 41" in heard(netcli.predict, shops[1], recent)[1]


@pytest.mark.parametrize("value", [1000, 10_400, 9999])
def test_sale_days_do_not_vouch_for_a_typo_on_another_day(value):
    clean, wrong, blank = (shop(sales=[50, 150, 250]) for _ in range(3))
    wrong.loc[397, "y"], blank.loc[397, "y"] = value, np.nan
    for table in (clean, wrong):
        model = heard(netcli.train, SPEC, table)[0]
        found, notices = heard(netcli.predict, model, wrong)
        assert f'row 398: column "y" holds {value}' in notices
        assert (found["prediction"] == heard(netcli.predict, model, blank)[0]["prediction"]).all()
        assert found["prediction"] == pytest.approx([100, 3000, 100], rel=0.2)


def test_a_short_history_names_a_peak_well_past_those_of_training(shops):
    recent = shop()[-60:].reset_index(drop=True)
    recent.loc[40, "y"] = 10_400
    assert 'row 41: column "y" holds 10400' in heard(netcli.predict, shops[1], recent)[1]


def test_a_typo_in_a_small_series_is_found_beside_a_large_one():
    table = pd.concat([shop("a", 30), shop("b", 5000)], ignore_index=True)
    table.loc[100, "y"] = 3000
    assert 'row 101: column "y" holds 3000' in heard(netcli.train, SPEC, table)[1]


def test_two_peaks_need_the_calendar_or_an_option():
    table = shop()
    table.loc[[10, 375], "y"] = 3000, 3100
    assert "far from" not in heard(netcli.train, SPEC, table)[1]
    table.loc[[375, 300], "y"] = 100, 3100
    with pytest.raises(NetcliError, match="outliers: keep"):
        netcli.train(SPEC, table)
    kept = SPEC | {"output": {"target": "y", "decoder": {"type": "number", "outliers": "keep"}}}
    assert "far from" not in heard(netcli.train, kept, table)[1]


def test_onnx_forecasts_a_peak_as_netcli_does(tmp_path):
    table = shop(sales=[50, 150, 390]).assign(z=np.random.default_rng(0).normal(size=DAYS + 3))
    model = heard(netcli.train, SPEC | {"input": {"columns": ["y", "z"]}}, table)[0]
    netcli.export_onnx(model, tmp_path / "m.onnx", interval=0.8)
    exported, wanted = Exported(tmp_path / "m.onnx"), netcli.predict(model, table, interval=0.8)
    window = table[-31:].assign(date=table["date"].astype("datetime64[s]").astype(int))
    feed = {
        name: window[name].to_numpy(float)[None, : port["shape"][1]]
        for name, port in exported.inputs.items()
    }
    for key, values in exported(feed).items():
        assert values[0] == pytest.approx(wanted[key], rel=1e-3)
