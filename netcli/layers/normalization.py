"""Layers that standardise values, or scale them to length 1."""

import math

import numpy as np

from netcli.arrays import Array, Sizes, describe, is_image, is_varying
from netcli.errors import NetcliError
from netcli.kernels.frame import NO_GRADIENT, Frame, Operation
from netcli.kernels.products import sum_rows
from netcli.kernels.sequences import FixedAxis, VaryingAxis, axis_of
from netcli.kernels.threads import by_channel
from netcli.layers.base import Layer, Tensor, Trainable
from netcli.options import Count, Fraction, Positive, option
from netcli.shapes import Site


class Normalization(Trainable):
    spares_output = True

    eps: Positive = option("Added to the variance.", default=1e-5)

    def relate(self, site: Site) -> None:
        site.input.equate(site.output)
        site.require_features()


class BatchNorm(Normalization, type="batch_norm"):
    """Standardises each channel over the batch, then applies weight and bias.

    Outside training, and when frozen, it uses the running statistics.
    """

    momentum: Fraction = option("How far each batch moves the running statistics.", default=0.1)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        shape = (input[0 if is_image(input) else -1],)
        return {
            "weight": Tensor(shape, 1.0),
            "bias": Tensor(shape),
            "running_mean": Tensor(shape, statistic=True),
            "running_var": Tensor(shape, 1.0, statistic=True),
        }

    def forward(self, x: Array, frame: Frame) -> Array:
        rows, tensors = _as_rows(x, frame), frame.tensors
        spare = rows if frame.may_overwrite_input else frame.buffers.get("spare", rows.shape)
        if self._uses_batch(frame):
            variance = self._centre_on_batch(rows, spare, frame)
            rows, mean = spare, np.zeros_like(variance)
        else:
            mean, variance = tensors["running_mean"], tensors["running_var"]
        frame.saved.update(rows=rows, mean=mean)
        y = frame.buffers.get("y", rows.shape) if frame.needs_backward else spare
        by_channel(_scale_and_shift, [rows, y], *self._factor_and_shift(mean, variance, frame))
        return _as_batch(y, frame)

    def operations(self, frame: Frame) -> list[Operation]:
        """`forward` outside training, to fold into a convolution."""
        mean, variance = frame.tensors["running_mean"], frame.tensors["running_var"]
        factor, shift = frame.derived("map", lambda: self._factor_and_shift(mean, variance, frame))
        return [(np.multiply, factor), (np.add, shift)]

    def _factor_and_shift(self, mean: Array, variance: Array, frame: Frame) -> tuple[Array, Array]:
        """(x - mean) * scale * weight + bias, as x * factor + shift."""
        scale = frame.saved["scale"] = 1 / np.sqrt(variance + self.eps)
        factor = scale * frame.tensors["weight"]
        return factor, frame.tensors["bias"] - mean * factor

    def _uses_batch(self, frame: Frame) -> bool:
        return frame.context.training and frame.updates_statistics

    def _centre_on_batch(self, rows: Array, centred: Array, frame: Frame) -> Array:
        """Subtract the batch's mean, update the running statistics, and return the variance."""
        total = frame.context.total
        count = frame.saved["count"] = total(np.array([len(rows)], rows.dtype))
        if count[0] < 2:
            raise NetcliError(
                "batch_norm cannot train on one value at a time. "
                "Raise the batch size, or use layer_norm.",
                self.place(),
            )
        mean = total(by_channel(sum_rows, [rows])) / count
        variance: Array = total(by_channel(_centre, [rows, centred], mean)) / count
        unbiased = variance * (count / (count - 1))
        for name, value in (("running_mean", mean), ("running_var", unbiased)):
            frame.tensors[name] += self.momentum * (value - frame.tensors[name])
        return variance

    def backward(self, gradient: Array, frame: Frame) -> Array:
        rows, x, scale = _as_rows(gradient, frame), frame.saved["rows"], frame.saved["scale"]
        of_bias = by_channel(sum_rows, [rows])
        of_weight = (by_channel(_column_dots, [rows, x]) - frame.saved["mean"] * of_bias) * scale
        frame.set_gradient("bias", of_bias)
        frame.set_gradient("weight", of_weight)
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        factor = frame.tensors["weight"] * scale
        if self._uses_batch(frame):  # Every row moved the mean and the variance too.
            total, count = frame.context.total, frame.saved["count"]
            via_mean, via_variance = total(of_bias) / count, total(of_weight) * scale / count
            by_channel(_through_statistics, [rows, x], via_mean, via_variance, factor)
        else:
            by_channel(_scale, [rows], factor)
        return _as_batch(rows, frame)


def _scale(x: Array, factor: Array) -> None:
    x *= factor


def _scale_and_shift(x: Array, out: Array, factor: Array, shift: Array) -> None:
    np.add(np.multiply(x, factor, out), shift, out)


def _centre(x: Array, out: Array, mean: Array) -> Array:
    """Returns each channel's sum of squares."""
    return _column_dots(np.subtract(x, mean, out), out)


def _through_statistics(
    gradient: Array, centred: Array, via_mean: Array, via_variance: Array, factor: Array
) -> None:
    gradient -= via_mean
    gradient -= np.multiply(centred, via_variance, centred)
    gradient *= factor


def _as_rows(batch: Array, frame: Frame) -> Array:
    """Contiguous [rows, channels], which is a copy only if it has to be."""
    moved = batch.transpose(0, 2, 3, 1) if is_image(frame.input_sizes) else batch
    return np.ascontiguousarray(moved).reshape(-1, moved.shape[-1])


def _as_batch(rows: Array, frame: Frame) -> Array:
    if is_image(frame.input_sizes):
        channels, height, width = frame.input_sizes
        return rows.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    return frame.as_output(rows)


def _column_dots(first: Array, second: Array) -> Array:
    dots: Array = np.einsum("ij,ij->j", first, second)
    return dots


class LayerNorm(Normalization, type="layer_norm"):
    """Standardises along the last axis of each example, then applies weight and bias."""

    def relate(self, site: Site) -> None:
        super().relate(site)
        sizes = site.input.partial
        if sizes and sizes[-1] == 1:
            raise site.error(f"would erase its input {describe(sizes)}, whose last size is 1.")

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        return {"weight": Tensor(input[-1:], 1.0), "bias": Tensor(input[-1:])}

    def forward(self, x: Array, frame: Frame) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        spare = rows if frame.may_overwrite_input else frame.buffers.get("spare", rows.shape)
        means = np.einsum("ij->i", rows)[:, None] / rows.shape[1]  # Faster than `mean`.
        normalized = frame.saved["normalized"] = np.subtract(rows, means, spare)
        frame.saved["scale"] = 1 / np.sqrt(_row_means(normalized, normalized) + self.eps)
        normalized *= frame.saved["scale"]
        y = frame.buffers.get("y", rows.shape) if frame.needs_backward else spare
        np.multiply(normalized, frame.tensors["weight"], y)
        y += frame.tensors["bias"]
        return y.reshape(x.shape)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        normalized = frame.saved["normalized"]
        rows = gradient.reshape(normalized.shape)
        frame.set_gradient("weight", _column_dots(rows, normalized))
        frame.set_sum("bias", rows)
        rows *= frame.tensors["weight"]
        normalized *= _row_means(rows, normalized)
        rows -= rows.mean(axis=1, keepdims=True)
        rows -= normalized
        rows *= frame.saved["scale"]
        return rows.reshape(gradient.shape)


def _row_means(first: Array, second: Array) -> Array:
    """The mean of `first * second` in each row, as a column."""
    means: Array = np.einsum("ij,ij->i", first, second)[:, None] / first.shape[1]
    return means


class GroupNorm(Normalization, type="group_norm"):
    """Standardises each group of channels over one example's pixels or steps, then applies weight
    and bias. It does not depend on the batch.
    """

    groups: Count = option("How many groups the channels are split into.")

    def relate(self, site: Site) -> None:
        super().relate(site)
        sizes = site.input.partial
        if sizes is None or (len(sizes) > 1 and None in (site.require_image_or_steps() or ())):
            return
        channels = sizes[0 if is_image(sizes) else -1]
        if channels and channels % self.groups:
            message = f"cannot split {channels} channels into {self.groups} equal groups."
            raise site.error(f"{message} Set groups to a number that divides them.", "groups")
        if site.input.known("count") == self.groups:
            raise site.error("would erase its input, with one value in a group. Use fewer groups.")

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        shape = (input[0 if is_image(input) else -1],)
        return {"weight": Tensor(shape, 1.0), "bias": Tensor(shape)}

    def _means(self, rows: Array, frame: Frame) -> Array:
        """The mean of each value's group, to broadcast against `_by_example`."""
        is_packed = is_varying(frame.input_sizes)
        axis = VaryingAxis(frame.offsets) if is_packed else FixedAxis(1, rows.shape[1])
        means = axis.divide_by_length(axis.reduce(np.add, rows))
        size = means.shape[1] // self.groups
        return axis.spread(means.reshape(-1, self.groups, size).mean(axis=2).repeat(size, axis=1))

    def _by_example(self, batch: Array, frame: Frame) -> Array:
        """[examples, pixels or steps, channels], unless the steps are packed."""
        rows = _as_rows(batch, frame)
        if is_varying(frame.input_sizes):
            return rows
        return rows.reshape(-1, math.prod(frame.input_sizes) // rows.shape[1], rows.shape[1])

    def forward(self, x: Array, frame: Frame) -> Array:
        rows = self._by_example(x, frame)
        normalized = frame.saved["normalized"] = frame.buffers.get("normalized", rows.shape)
        y = frame.buffers.get("y", rows.shape)
        np.subtract(rows, self._means(rows, frame), normalized)
        frame.saved["scale"] = 1 / np.sqrt(self._means(np.square(normalized, y), frame) + self.eps)
        normalized *= frame.saved["scale"]
        _scale_and_shift(normalized, y, frame.tensors["weight"], frame.tensors["bias"])
        return _as_batch(y, frame)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        rows, normalized = self._by_example(gradient, frame), frame.saved["normalized"]
        flat = rows.reshape(-1, rows.shape[-1])
        frame.set_gradient("weight", _column_dots(flat, normalized.reshape(flat.shape)))
        frame.set_sum("bias", flat)
        rows *= frame.tensors["weight"]
        normalized *= self._means(rows * normalized, frame)
        rows -= self._means(rows, frame)
        rows -= normalized
        rows *= frame.saved["scale"]
        return _as_batch(rows, frame)


class Normalize(Layer, type="normalize"):
    """Scales the values along an axis to a Euclidean length of 1."""

    axis: int = option("Counts one example's dimensions from 0; it may be varying.", default=-1)
    eps: Positive = option("The least length that is divided by.", default=1e-12)

    def relate(self, site: Site) -> None:
        site.input.equate(site.output)
        if (sizes := site.input.partial) is not None:
            site.axis(self.axis, sizes)

    def forward(self, x: Array, frame: Frame) -> Array:
        axis = axis_of(self.axis, frame.input_sizes, frame.offsets)
        lengths = frame.saved["lengths"] = np.sqrt(axis.reduce(np.add, x * x))
        y: Array = np.divide(x, axis.spread(np.maximum(lengths, self.eps)), frame.output_like(x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        axis, lengths = axis_of(self.axis, frame.input_sizes, frame.offsets), frame.saved["lengths"]
        along = axis.reduce(np.add, gradient * frame.y) * (lengths >= self.eps)
        gradient -= frame.y * axis.spread(along)
        gradient /= axis.spread(np.maximum(lengths, self.eps))
        return gradient
