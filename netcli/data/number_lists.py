"""A temporary alias."""

from netcli.data.text_lists import read_list

__all__ = ["read_list"]
