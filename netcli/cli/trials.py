"""A search's trials in words and tables."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from netcli.cli.console import table
from netcli.errors import counted, printable
from netcli.model.record import SearchRecord, TrialRecord
from netcli.progress import Trial
from netcli.spec.writing import flow

_BEST_ROWS, _ROWS = 5, 14
_WIDTH = 80


def trial_line(trial: Trial) -> str:
    result = trial.state if trial.loss is None else f"loss {_loss(trial.loss)}"
    cause = f"  {trial.error}" * (trial.state == "failed")
    return f"Trial {trial.number}: {result}  ({_changes(trial.values)}){cause}"


def live_table(trials: Sequence[Trial]) -> str:
    """The best few, and then the latest."""
    best = sorted((x for x in trials if x.loss is not None), key=lambda x: x.loss or 0)[:_BEST_ROWS]
    latest = [each for each in trials[-_ROWS:] if each not in best][len(best) - _ROWS :]
    names = list(dict.fromkeys(name for each in (*best, *latest) for name in each.values))
    rows = [
        [each.number, each.state, _loss(each.loss)]
        + [_shown(each.values[name]) if name in each.values else "" for name in names]
        for each in (*best, *latest)
    ]
    return table(("trial", "state", "loss", *names), rows, ())


def summary_of_search(search: SearchRecord, rows: str) -> str:
    """From its part of a training record. `rows` says how many there were."""
    trials = sorted(search["trials"], key=lambda each: -each["weight"])
    chosen = [each for each in trials if each["weight"] or each["trial"] in (1, search["best"])]
    states = [each["state"] for each in trials]
    ends = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    is_whole = len(trials) == search["count"]
    lines = [
        f"Ran {counted(search['count'], 'trial')} on {rows}{f': {ends}' * is_whole}.",
        "",
        *_blend_table(chosen),
        "A loss is that of one trial alone, on held-out rows.",
    ]
    if "cut short" in states:
        lines.append("Trial 1 was stopped before its last epoch, so more time would help.")
    failed = (each for each in trials if "error" in each)
    lines += [printable(f"Trial {x['trial']} failed: {x['error']}") for x in list(failed)[:1]]
    return "\n".join(lines)


def _blend_table(trials: Sequence[TrialRecord]) -> list[str]:
    """Its last column wraps, since a search may change any number of values."""
    rows = [(each["trial"], f"{each['weight']:.0%}", _loss(each["loss"])) for each in trials]
    header, *starts = table(("trial", "weight", "loss"), rows, ()).split("\n")
    lines, indent = [f"{header}  changes"], len(header) + 2
    for start, trial in zip(starts, trials, strict=True):
        first, *rest = textwrap.wrap(
            _changes(trial["values"]),
            _WIDTH - indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines += [start.ljust(indent) + first, *(" " * indent + line for line in rest)]
    return lines


def _changes(values: Mapping[str, Any]) -> str:
    changes = ", ".join(f"{name}={_shown(value)}" for name, value in values.items())
    return printable(changes) or "the spec as it is"


def _loss(loss: float | None) -> str:
    return "" if loss is None else f"{loss:.4g}"


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else flow(value)
