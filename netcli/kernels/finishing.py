"""Elementwise work on a convolution's output, done to each chunk while it is still in cache."""

from collections.abc import Sequence

from netcli.arrays import Array
from netcli.kernels.frame import Operation
from netcli.kernels.windows import Chunk


class Finish:
    def __init__(self, operations: Sequence[Operation], width: int) -> None:
        self._operations = [(function, _spread(operand, width)) for function, operand in operations]

    def __call__(self, grid: Array, chunk: Chunk) -> None:
        part = grid[chunk]
        for function, operand in self._operations:
            function(part, operand[chunk] if operand.ndim == grid.ndim else operand, out=part)


def _spread(operand: Array, width: int) -> Array:
    """A batch as a grid. A vector is repeated for a row of pixels: NumPy is slow on short rows."""
    return operand[None].repeat(width, 0) if operand.ndim == 1 else operand.transpose(0, 2, 3, 1)
