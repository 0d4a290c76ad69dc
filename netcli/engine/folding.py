"""Folding layers into the convolution before them, where no gradient is wanted.

Batch norm, relu and a residual's sum then take no passes through memory of their own.
"""

from netcli.arrays import is_image
from netcli.kernels.context import Context
from netcli.layers.activations import Relu
from netcli.layers.containers import Chain, Residual
from netcli.layers.convolution import Conv
from netcli.layers.normalization import BatchNorm


def fold(ctx: Context) -> Context | None:
    """Fold the layers inside this one. Returns the convolution that writes its output, if any."""
    layer, last = ctx.layer, None
    if isinstance(layer, Conv) and is_image(ctx.input_sizes):
        return ctx
    if isinstance(layer, Chain):
        children, ctx.children = ctx.children, []
        for child in children:
            if last and isinstance(child.layer, BatchNorm | Relu):
                _hand_over(child, child.layer, last)
            else:
                ctx.children.append(child)
                last = fold(child)
        return last
    lasts = [fold(child) for child in ctx.children]
    if isinstance(layer, Residual) and (last := lasts[0]):
        _hand_over(ctx, layer, last)
    return last


def _hand_over(ctx: Context, layer: BatchNorm | Relu | Residual, convolution: Context) -> None:
    ctx.is_folded = True
    convolution.folded.append(lambda: layer.operations(ctx))
