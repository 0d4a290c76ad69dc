"""A search's trials in words and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from netcli.cli.console import table
from netcli.errors import counted, printable
from netcli.progress import Trial
from netcli.spec.writing import flow

_BEST_ROWS, _ROWS = 5, 14


def trial_line(trial: Trial) -> str:
    values = ", ".join(f"{name} {_shown(value)}" for name, value in trial.values.items())
    result = trial.state if trial.loss is None else f"loss {trial.loss:.4g}"
    cause = f"  {trial.error}" * (trial.state == "failed")
    return f"Trial {trial.number}: {result}  ({values or 'the spec as it is'}){cause}"


def live_table(trials: Sequence[Trial]) -> str:
    """The best few, and then the latest."""
    best = sorted((x for x in trials if x.loss is not None), key=lambda x: x.loss or 0)[:_BEST_ROWS]
    latest = [each for each in trials[-_ROWS:] if each not in best][len(best) - _ROWS :]
    return _table("state", [(x.number, x.state, x.loss, x.values) for x in (*best, *latest)])


def summary_of_search(search: Mapping[str, Any], rows: str) -> str:
    """From its part of a training record. `rows` says how many there were."""
    trials = sorted(search["trials"], key=lambda each: -each["weight"])
    chosen = [each for each in trials if each["weight"] or each["trial"] in (1, search["best"])]
    states = [each["state"] for each in trials]
    ends = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    is_whole = len(trials) == search["count"]
    lines = [
        f"Ran {counted(search['count'], 'trial')} on {rows}{f': {ends}' * is_whole}.",
        "",
        _table(
            "weight",
            [(x["trial"], f"{x['weight']:.0%}", x["loss"], x["values"]) for x in chosen],
        ),
        "A blank is as in the spec. A loss is that of one trial alone, on held-out rows.",
    ]
    if "cut short" in states:
        lines.append("Trial 1 was stopped before its last epoch, so more time would help.")
    failed = (each for each in trials if "error" in each)
    lines += [printable(f"Trial {x['trial']} failed: {x['error']}") for x in list(failed)[:1]]
    return "\n".join(lines)


def _table(title: str, rows: Sequence[tuple[int, str, float | None, Mapping[str, Any]]]) -> str:
    names = list(dict.fromkeys(name for *_, values in rows for name in values))
    cells = [
        [number, text, "" if loss is None else f"{loss:.4g}"]
        + [_shown(values[name]) if name in values else "" for name in names]
        for number, text, loss, values in rows
    ]
    return table(("trial", title, "loss", *names), cells, ())


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else flow(value)
