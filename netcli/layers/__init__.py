"""The layers: for each, its options, shape rule, tensors, forward pass and gradient."""

# Importing a module is what adds its layers to the family.
from netcli.layers import (  # noqa: F401
    activations,
    attention,
    autoregression,
    containers,
    convolution,
    embedding,
    linear,
    normalization,
    numeric_embedding,
    pooling,
    recurrent,
    regularization,
    reshaping,
    resizing,
)
from netcli.layers.base import Layer

__all__ = ["Layer"]
