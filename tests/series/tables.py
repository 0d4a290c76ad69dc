"""Small series, and quick nets for them."""

import numpy as np
import pandas as pd

import netcli
from tests.export.running import Exported

WEEK = np.array([0, 1, 2, 3, 6, 9, -4.0])


def spec(target="y", layers=("autoregression",), **series):
    series = {"time": "date", "horizon": 3} | series
    training = {"epochs": 1, "learning_rate": 1e-7, "batch_size": 256}
    return {
        "series": series,
        "layers": list(layers),
        "output": {"target": target},
        "training": training,
    }


def shops(days=120, sizes=(1, 1000), noise=0.3):
    """Each has its own size, a weekly pattern, and promotions that add 10 times its size."""
    random, parts = np.random.default_rng(0), []
    for at, size in enumerate(sizes):
        promo = (random.random(days) < 0.2).astype(int)
        y = size * (30 + np.resize(WEEK, days) + 10 * promo + random.normal(0, noise, days))
        dates = pd.date_range("2024-01-01", periods=days).strftime("%Y-%m-%d")
        parts.append(pd.DataFrame({"shop": f"s{at}", "date": dates, "promo": promo, "y": y}))
    return pd.concat(parts, ignore_index=True)


def with_future(table, steps=3):
    """With no target in each shop's last rows."""
    return table.assign(y=table["y"].mask(table.groupby("shop").cumcount(ascending=False) < steps))


def forecast(model, table, **options):
    return pd.DataFrame(netcli.predict(model, table, **options))


def exported_forecast(model, table, frequency, folder, **options):
    """The outputs of the ONNX graph for one series, whose last rows may be future ones."""
    netcli.export_onnx(model, folder / "m.onnx", force=True, **options)
    exported, table = Exported(folder / "m.onnx"), table.set_index(pd.to_datetime(table["date"]))
    last, horizon = table["y"].last_valid_index(), model.spec.series.horizon
    past = pd.date_range(end=last, periods=exported.inputs["y"]["shape"][1], freq=frequency)
    times = past.union(pd.date_range(last, periods=horizon + 1, freq=frequency))
    window = table.reindex(times).assign(date=times.as_unit("s").astype(int))
    feed = {
        name: window[name].to_numpy(float)[None, : port["shape"][1]]
        for name, port in exported.inputs.items()
    }
    return [values.ravel() for values in exported(feed).values()]
