"""The Python API: the functions that `netcli` exports, and that its commands call."""
