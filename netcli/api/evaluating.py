"""Evaluating a model on a test set, and writing the HTML report."""

from collections.abc import Callable, Sequence
from pathlib import Path

from netcli.api.flags import translating_flags
from netcli.api.loading import (
    AUTO_DETECT,
    FilePath,
    Net,
    Table,
    load,
    load_for_inference,
    open_data,
)
from netcli.api.outputs import (
    REPORT,
    Destination,
    input_paths,
)
from netcli.data.source import ReadOptions
from netcli.data.streams import closing_files
from netcli.errors import extra
from netcli.evaluation.metrics import Scores
from netcli.options import as_list
from netcli.system import machine
from netcli.training.evaluate import Evaluation, evaluate_model
from netcli.training.prepare import signature_for


@translating_flags()
@closing_files()
@machine.one_blas_thread()
def evaluate(
    net: Net,
    data: Table,
    targets: Table | None = None,
    *,
    target: str | Sequence[str] = (),
    from_: object | None = None,
    to: object | None = None,
    report: FilePath | None = None,
    force: bool = False,
    read: ReadOptions = AUTO_DETECT,
) -> Scores:
    """Score a model on data with known targets, as `netcli eval --json` does.

    In a time series, `from_` and `to` are the times of the first and last prediction to score.
    """
    loaded = load(net)
    write_report = report_writer(report, input_paths(loaded, net, data, targets), force)
    model = load_for_inference(loaded)
    signature = signature_for(model, as_list(target))
    examples = open_data(signature, data, targets, read)
    result = evaluate_model(model, signature, examples, from_, to)
    write_report(result)
    return result.scores


def report_writer(
    path: FilePath | None, inputs: Sequence[Path], force: bool
) -> Callable[[Evaluation], None]:
    """Check now that the report can be written, and return the function that will write it."""
    if path is None:
        return lambda result: None
    destination = Destination(Path(path), REPORT, inputs, force)
    destination.check()
    with extra("report"):
        from netcli.report import render_report
    return lambda result: destination.write(render_report(result))
