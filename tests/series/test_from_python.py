"""Forecasts through the Python functions and the server's replies."""

import io
import json

import pandas as pd
import polars as pl
import pytest

import netcli
from netcli.api.pipeline import PredictionPipeline, PredictOptions
from netcli.options import plain
from netcli.server.handler import RequestHandler

SALES = "sample_data/sales.csv"
ASKED = {"target": "units", "time": "date", "group": "store", "horizon": 14, "known": "promo"}


def test_every_way_in_gives_the_same_forecasts(cli):
    frame = pd.read_csv(SALES, parse_dates=["date"])
    spec = netcli.draft(frame, **ASKED)
    assert plain(spec) == plain(netcli.draft(SALES, **ASKED))
    model = netcli.train(spec, frame, epochs=1, output="sales.safetensors")
    expected = pd.read_csv(io.StringIO(cli(f"run sales.safetensors {SALES}").stdout))
    tables = [frame, frame.set_index("date"), pl.read_csv(SALES, try_parse_dates=True)]
    found = [pd.DataFrame(netcli.predict(model, table)) for table in tables]
    reply = RequestHandler(
        PredictionPipeline(model, PredictOptions()),
        netcli.ReadOptions(),
        strict=False,
        verbatim=False,
    )
    text = pd.read_csv(SALES)
    table = b"".join(reply(text.to_csv().encode(), "text/csv").pieces)
    records = b"".join(reply(text.to_json(orient="records").encode(), "").pieces)
    found += [pd.read_csv(io.BytesIO(table)), pd.DataFrame(json.loads(records))]
    for each in found:
        assert (
            each[["store", "date"]].values.tolist() == expected[["store", "date"]].values.tolist()
        )
        assert each["prediction"].tolist() == pytest.approx(expected["prediction"].tolist(), 1e-5)
