"""Cells to arrays, and outputs back to answers."""

# Importing a module is what adds its members to their family.
from netcli.features import classes, dates, images, numbers, tokens  # noqa: F401
from netcli.features.base import Encoder
from netcli.features.decoders import Decoder

__all__ = ["Decoder", "Encoder"]
