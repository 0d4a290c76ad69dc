"""A net's inputs: which columns each reads, and the encoders that turn cells into arrays."""

# Importing a module is what adds its encoder to the family.
from netcli.features import (  # noqa: F401
    audio,
    classes,
    dates,
    images,
    numbers,
    sets,
    tokenizer,
    tokens,
)
from netcli.features.base import Encoder

__all__ = ["Encoder"]
