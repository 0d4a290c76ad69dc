"""A temporary alias."""

from netcli.data.formats.json import parse_json

__all__ = ["parse_json"]
