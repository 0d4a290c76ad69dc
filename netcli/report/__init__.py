"""The HTML report that `--report` writes."""

from netcli.report.page import render_report

__all__ = ["render_report"]
