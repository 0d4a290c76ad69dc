"""Checking new data for drift from a model's training data."""

from pathlib import Path

from netcli.api.flags import translating_flags
from netcli.api.loading import (
    AUTO_DETECT,
    FilePath,
    Net,
    Table,
    load,
    load_for_inference,
    open_table,
)
from netcli.api.outputs import REPORT, Destination, input_paths
from netcli.data.source import ReadOptions
from netcli.data.streams import closing_files
from netcli.errors import extra
from netcli.model.drift import Drift, measure_drift
from netcli.model.headerless import expected_columns
from netcli.model.values import as_batch


@translating_flags()
@closing_files()
def drift(
    net: Net,
    data: Table,
    *,
    report: FilePath | None = None,
    force: bool = False,
    read: ReadOptions = AUTO_DETECT,
) -> Drift:
    """Compare data with a model's training data, as `netcli drift --json` does.

    The data needs no targets. `drifted` says whether it has changed enough to matter.
    """
    loaded, destination = load(net, mmap=True), None
    if report is not None:
        destination = Destination(Path(report), REPORT, input_paths(loaded, net, data), force)
        destination.check()
        with extra("report"):
            from netcli.report.drift import render_drift
    model = load_for_inference(loaded)
    source = open_table(data, read, expected_columns(model.signature), rereadable=False)
    result = measure_drift(model, as_batch(model, source))
    if destination:
        destination.write(render_drift(result))
    return result
