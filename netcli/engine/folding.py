"""Folding layers into the convolution before them, where no gradient is wanted.

Batch norm, relu and a residual's sum then take no passes through memory of their own.
"""

from netcli.arrays import is_image
from netcli.kernels.frame import Frame
from netcli.layers.activations import Relu
from netcli.layers.containers import Chain, Residual
from netcli.layers.convolution import Conv
from netcli.layers.normalization import BatchNorm


def fold(frame: Frame) -> Frame | None:
    """Fold the layers inside this one. Returns the convolution that writes its output, if any."""
    layer, last = frame.layer, None
    if isinstance(layer, Conv) and is_image(frame.input_sizes):
        return frame
    if isinstance(layer, Chain):
        children, frame.children = frame.children, []
        for child in children:
            if last and isinstance(child.layer, BatchNorm | Relu):
                _hand_over(child, child.layer, last)
            else:
                frame.children.append(child)
                last = fold(child)
        return last
    lasts = [fold(child) for child in frame.children]
    if isinstance(layer, Residual) and (last := lasts[0]):
        _hand_over(frame, layer, last)
    return last


def _hand_over(frame: Frame, layer: BatchNorm | Relu | Residual, convolution: Frame) -> None:
    frame.is_folded = True
    convolution.folded.append(lambda: layer.operations(frame))
