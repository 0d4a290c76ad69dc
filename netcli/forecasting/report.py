"""The report's cards for a forecasting net: sample forecasts, and scores against baselines."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from netcli.analysis.scores import segment_scores
from netcli.analysis.verdicts import segment_table
from netcli.arrays import Array
from netcli.errors import NetcliError
from netcli.evaluation.metrics import Scores
from netcli.evaluation.score_text import SCORE_NAMES, format_score
from netcli.forecasting.backtest import series_segments, window_dependence
from netcli.forecasting.head import NaiveForecasts, head_of
from netcli.forecasting.predict import Forecaster
from netcli.forecasting.training import windows_of
from netcli.forecasting.windows import Windows
from netcli.model.model import Model
from netcli.report import plots
from netcli.report.charts import table_card
from netcli.report.markup import Html, card, name, note, table, titled
from netcli.training.evaluate import Evaluation

_LEVEL = 0.9
_SERIES = 4
_HORIZONS_SHOWN, _MIN_STEPS = 4, 24


def with_forecast_cards(
    evaluation: Evaluation, leading: list[Html], rest: list[Html]
) -> list[Html]:
    """Put the errors by series and by step, some forecasts and the baselines before the rest."""
    model, (examples, positions) = evaluation.scored or evaluation.model, evaluation.folds[0].rows
    signature, windows, band = model.signature, windows_of(examples), ""
    with suppress(NetcliError):  # It may have no intervals.
        signature = replace(signature, heads=[head_of(signature).with_interval(_LEVEL)])
        band = f" The band is meant to hold {_LEVEL:.0%} of the values."
    forecaster, channels, cards = Forecaster(signature, model.members), windows.channels, []
    grid, targets = channels.grid, signature.target_names
    shown_steps = max(_HORIZONS_SHOWN * grid.horizon, _MIN_STEPS)
    for origin, target in _chosen(windows, positions, len(targets)):
        steps = min(shown_steps, channels.encoder.history)
        cells = np.arange(origin - steps + 1, origin + grid.horizon + 1)
        times = grid.times.values[cells]
        times = (times * 1000).astype("M8[ms]") if grid.times.are_dates else times
        forecast = forecaster.forecast(channels, np.array([origin]))[0, :, :, target]
        plot = plots.forecast(times, grid.targets[cells, target], forecast)
        subject = ", ".join(filter(None, [targets[target], windows.names[grid.groups[origin]]]))
        cards.append(titled(card("Forecast", note(f"The newest window.{band}"), plot), subject))
    comparison = _comparison(evaluation.scores, evaluation.model)
    errors = [*_series_cards(evaluation, windows), *_step_cards(evaluation)]
    return [*errors, *cards, comparison, *leading, *rest]


def _series_cards(evaluation: Evaluation, windows: Windows) -> list[Html]:
    """Score each series after training. `eval` has done so already."""
    if not evaluation.is_from_training or not (series := series_segments(windows, windows.names)):
        return []
    scores = segment_scores(evaluation, series, window_dependence(windows))
    baseline = NaiveForecasts(evaluation.scores, {})
    return [
        table_card(segment_table("Scores by series", "series", scores, None, baseline, "window"))
    ]


def _step_cards(evaluation: Evaluation) -> list[Html]:
    """Plot the error at each step ahead, if there are several."""
    if len(steps := evaluation.scorers[0].steps()) < 2:
        return []
    net = np.array([step["rmse"] for step in steps], float)
    naive = {
        method: np.array([x["baselines"][method.replace(" ", "_")]["rmse"] for x in steps], float)
        for method in NaiveForecasts(evaluation.scores, {}).columns()
    }
    text = "Where the net's line meets a naive forecast's, looking further ahead gains nothing."
    return [card("Error by step ahead", note(text), plots.error_by_step(net, naive))]


def _chosen(windows: Windows, positions: Array, targets: int) -> list[tuple[int, int]]:
    """Choose the newest origin and a target, for a few series from the largest to the smallest."""
    grid = windows.channels.grid
    origins = grid.lasts_among(windows.origins[positions])
    origins = origins[origins >= 0]
    sizes = np.nan_to_num(np.abs(windows.channels.statistics(origins).level[:, 0]), nan=-1).ravel()
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= 0)]
    ranks = np.unique(np.linspace(0, len(order) - 1, min(_SERIES, len(order))).round().astype(int))
    return [(int(origins[index // targets]), int(index % targets)) for index in order[ranks]]


def _comparison(scores: Scores, model: Model) -> Html:
    """Make the card that compares the net's scores with those of the naive forecasts."""
    baseline = NaiveForecasts(scores, {})
    others, keys = baseline.columns(), ("rmse", "mae", "mase")
    rows = [
        (method, *(format_score(key, row[key]) for key in keys))
        for method, row in ({"this net": scores} | others).items()
    ]
    used = model.signature.describe_method(model.training)
    verdict = " ".join([*used, f"This net {baseline.shortfall() or 'does better'}."])
    parts = [table(("", *map(SCORE_NAMES.__getitem__, keys)), rows)]
    if len(by_target := scores["targets"]) > 1:
        rows = [
            (name(target), *(format_score(k, row[k]) for k in keys))
            for target, row in by_target.items()
        ]
        parts.append(table(("target", *map(SCORE_NAMES.__getitem__, keys)), rows))
    meaning = "MASE is the error over that of repeating the season before, in each series' past."
    return card("Against the naive forecasts", note(f"{verdict} {meaning}"), *parts)
