"""The layers that make an image larger or a sequence longer."""

import numpy as np

from netcli.arrays import is_image
from netcli.export.converters import Call, converts
from netcli.export.layers.sequences import last
from netcli.kernels.windows import AxisWindow
from netcli.layers.convolution import ConvTranspose
from netcli.layers.resizing import Pad, Upsample
from netcli.layers.spatial import Resizing, for_axis
from netcli.onnx_graph import Flow, Value


def _as_image(x: Value, call: Call) -> Value:
    """A sequence becomes an image that is one pixel wide."""
    return x if is_image(call.input.sizes) else x.transpose(0, 2, 1).unsqueeze(3)


def _giving(layer: Resizing, call: Call, image: Value) -> Flow:
    if is_image(call.input.sizes):
        return call.giving(image)
    (factor, extra), lengths = layer.length_map(0), call.input.lengths
    lengths = lengths and (lengths * factor + extra) * lengths.op("Min", 1)
    return call.giving(image.op("Squeeze", [3]).transpose(0, 2, 1), lengths)


def _axes(call: Call) -> range:
    return range(len(call.input.sizes) - 1)


@converts("pad")
def pad(layer: Pad, call: Call) -> Flow:
    pads = np.zeros((2, 4), np.int64)  # Before and after.
    for axis in _axes(call):
        pads[:, axis + 2] = layer.border(axis)
    x = _as_image(call.input.masked(), call)
    y = x.op("Pad", pads.ravel(), mode=layer.numpy_mode)
    # Max changes nothing, but keeps ONNX Runtime 1.19 to 1.22 from merging Pad into a pooling node,
    # where MaxPool ignores the zeros and a border as wide as the kernel fails to load.
    return _giving(layer, call, y.op("Max", y))


@converts("upsample")
def upsample(layer: Upsample, call: Call) -> Flow:
    flow, scales = call.input, np.ones(4, np.float32)
    for axis in _axes(call):
        scales[axis + 2] = for_axis(axis, layer.scale)
    if layer.mode == "nearest":
        return _giving(layer, call, _as_image(flow.x, call).op("Resize", None, scales))
    # A sequence's last step is interpolated with itself, and not with the padding.
    x = flow.masked(last(layer, call).unsqueeze(1)) if flow.lengths else flow.x
    return _giving(layer, call, _as_image(x, call).op("Resize", None, scales, mode="linear"))


@converts("conv_transpose")
def conv_transpose(layer: ConvTranspose, call: Call) -> Flow:
    slides, weight = layer.axis_windows(call.input.sizes), call.tensor("weight")
    extras = [for_axis(axis, layer.output_padding) for axis in _axes(call)]
    if len(slides) == 1:
        slides, extras, weight = [*slides, AxisWindow()], [*extras, 0], weight[..., None]
    y = _as_image(call.input.masked(), call).op(
        "ConvTranspose",
        weight,
        call.optional("bias"),
        strides=[slide.stride for slide in slides],
        dilations=[slide.dilation for slide in slides],
        pads=[slide.before for slide in slides] * 2,
        output_padding=extras,
        group=layer.groups,
    )
    return _giving(layer, call, y)
