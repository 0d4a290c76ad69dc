"""A net's outputs, with a module for each kind of prediction."""

from netcli.heads.base import Decoder, Head

# Importing a module is what adds its decoder to the family.
from netcli.heads import classes, entities, multi_label, numbers, plain, reconstruction  # isort: skip  # noqa: F401

__all__ = ["Decoder", "Head"]
