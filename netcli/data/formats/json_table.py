"""A temporary alias."""

from netcli.data.formats.json import table_in

__all__ = ["table_in"]
