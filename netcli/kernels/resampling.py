"""Moving pixels and steps about: stretching an axis, folding borders back, flips and shifts."""

from typing import Literal

import numpy as np

from netcli.arrays import Array


def stretched(x: Array, axis: int, scale: int, is_linear: bool, offsets: Array | None) -> Array:
    """`scale` values for each along `axis`, on which `offsets` may mark off sequences."""
    y = x.repeat(scale, axis)
    if is_linear:
        slopes = _within(np.diff(x, axis=axis).swapaxes(0, axis), offsets)
        for part, distance in _phases(y.swapaxes(0, axis), scale):
            part += distance * slopes
    return y


def stretched_gradient(
    gradient: Array, axis: int, scale: int, is_linear: bool, offsets: Array | None
) -> Array:
    gradient = gradient.swapaxes(0, axis)
    result = gradient[::scale].copy(order="K")
    for phase in range(1, scale):
        result += gradient[phase::scale]
    if is_linear:
        of_slopes = np.zeros_like(result[1:])
        for part, distance in _phases(gradient, scale):
            of_slopes += distance * part
        result[1:] += _within(of_slopes, offsets)
        result[:-1] -= of_slopes
    return result.swapaxes(0, axis)


def _phases(fine: Array, scale: int) -> list[tuple[Array, float]]:
    """The new values that lie at each distance from an old one, towards a neighbour."""
    distances = [(phase + 0.5) / scale - 0.5 for phase in range(scale)]
    return [
        (fine[phase::scale][1:] if distance < 0 else fine[phase::scale][:-1], distance)
        for phase, distance in enumerate(distances)
    ]


def _within(slopes: Array, offsets: Array | None) -> Array:
    """Zero, in place, the slopes that lead from one sequence to the next."""
    if offsets is not None:
        slopes[offsets[(offsets > 0) & (offsets < offsets[-1])] - 1] = 0
    return slopes


def folded(
    gradient: Array,
    axis: int,
    border: tuple[int, int],
    mode: Literal["constant", "edge", "reflect"],
) -> Array:
    """The gradient of `np.pad` along one axis, as a view of `gradient`, which it overwrites."""
    gradient = gradient.swapaxes(0, axis)
    start, stop = border[0], len(gradient) - border[1]
    if mode != "constant":
        sources = np.pad(np.arange(start, stop), border, mode)
        for copy in (*range(start), *range(stop, len(gradient))):
            gradient[sources[copy]] += gradient[copy]
    return gradient[start:stop].swapaxes(0, axis)


def moved(images: Array, flips: Array, shifts: Array) -> Array:
    """[examples, channels, height, width], each flipped and shifted, with mirrored edges.

    `flips` and `shifts` are [examples, 2], down and across. A shift is a share of the side, so
    images of any size move alike.
    """
    sources = _sources(images, flips, shifts)
    return np.asarray(images.transpose(0, 2, 3, 1)[sources].transpose(0, 3, 1, 2))


def moved_gradient(gradient: Array, flips: Array, shifts: Array) -> Array:
    result, sources = np.zeros_like(gradient), _sources(gradient, flips, shifts)
    np.add.at(result.transpose(0, 2, 3, 1), sources, gradient.transpose(0, 2, 3, 1))
    return result


def _sources(images: Array, flips: Array, shifts: Array) -> tuple[Array, Array, Array]:
    """The example, row and column that each pixel is taken from."""
    lines = []
    for axis, side in enumerate(images.shape[2:]):
        at = (np.arange(side) + np.rint(shifts[:, [axis]] * side).astype(np.intp)) % (2 * side)
        at = np.minimum(at, 2 * side - 1 - at)
        lines.append(np.where(flips[:, [axis]], side - 1 - at, at))
    return np.arange(len(images))[:, None, None], lines[0][:, :, None], lines[1][:, None]
