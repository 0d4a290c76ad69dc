"""Convolution and pooling. ONNX wants a sequence's features ahead of its steps."""

from typing import Any

from netcli.export.converters import LOWEST, Call, converts
from netcli.kernels.windows import AxisWindow
from netcli.layers.convolution import Conv
from netcli.layers.pooling import Pool
from netcli.onnx_graph import Flow


@converts("conv")
def conv(layer: Conv, call: Call) -> Flow:
    slides = layer.axis_windows(call.input.sizes)
    tensors, dilations = (
        (call.tensor("weight"), call.optional("bias")),
        [s.dilation for s in slides],
    )
    return _sliding(call, slides, "Conv", *tensors, dilations=dilations, group=layer.groups)


@converts("max_pool")
def max_pool(layer: Pool, call: Call) -> Flow:
    return _sliding(call, layer.axis_windows(call.input.sizes), "MaxPool", fill=LOWEST)


@converts("avg_pool")
def average_pool(layer: Pool, call: Call) -> Flow:
    return _sliding(call, layer.axis_windows(call.input.sizes), "AveragePool", count_include_pad=1)


def _sliding(
    call: Call,
    slides: list[AxisWindow],
    kind: str,
    *tensors: object,
    fill: float = 0.0,
    **options: Any,
) -> Flow:
    options |= {
        "kernel_shape": [slide.kernel for slide in slides],
        "strides": [slide.stride for slide in slides],
        "pads": [slide.before for slide in slides] + [slide.after for slide in slides],
    }
    flow, slide, stops = call.input, slides[0], None
    if len(slides) == 2:
        return call.giving(flow.x.op(kind, *tensors, **options))
    if flow.lengths is not None:
        room = flow.lengths + (slide.padded(0) - slide.span + slide.stride)
        # An empty sequence stays empty, even if its padding would hold a window.
        stops = room.op("Max", 0) / slide.stride * flow.lengths.op("Min", 1)
        flow = flow.padded_to(slide.span)
    y = flow.masked(fill).transpose(0, 2, 1).op(kind, *tensors, **options)
    return call.giving(y.transpose(0, 2, 1), stops)
