"""The arithmetic of LSTM and GRU, along one direction of a batch in time-major order.

Gates are kept as [gate, row, size], so that one gate at one time is one stretch of memory, on
which NumPy's loops are fastest. Their gradients are [row, gate * size], as the products want.
"""

import itertools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from netcli.arrays import Array, offsets_of, runs
from netcli.kernels.frame import Frame
from netcli.kernels.sequences import step_numbers
from netcli.kernels.threads import in_parallel, split, threads_for

TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def time_major(offsets: Array) -> tuple[tuple[Array, Array], Array]:
    """A batch's rows in the order in which a recurrence meets them, forward and backward, and the
    bounds of each time's steps in that order.

    Every first step comes first, then every second, and so on. Longer sequences go ahead of
    shorter ones, so those still running at any time are the first few of the time before.
    """
    lengths = np.diff(offsets)
    running = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    bounds = offsets_of(running)
    times = np.repeat(np.arange(len(running)), running)
    sequences = np.argsort(-lengths, kind="stable")[step_numbers(bounds)]
    return (offsets[sequences] + times, offsets[sequences + 1] - 1 - times), bounds


class RecurrentCell:
    """Holds no arrays of its own: what `forward` leaves for `backward` is in the frame."""

    gate_count: ClassVar[int]

    def __init__(self, frame: Frame, direction: str) -> None:
        self.tensors = {name: frame.tensors[name + direction] for name in TENSORS}
        self.direction, self._buffers = direction, frame.buffers
        self.order, self._bounds = frame.saved[direction], frame.saved["bounds"]
        self.rows, self.size = len(self.order), self.tensors["weight_hh"].shape[1]
        self.widest = int(self._bounds[:2][-1])  # The number of sequences that have a step.
        self.gates = self.buffer("gates", self.gate_count, self.rows, self.size)
        self.hidden = self.states("hidden")

    def buffer(self, name: str, *shape: int) -> Array:
        return self._buffers.get(name + self.direction, shape)

    def states(self, name: str) -> Array:
        """A state for each row, and after them the zeros from which every sequence starts."""
        states = self.buffer(name, self.rows + self.widest, self.size)
        states[self.rows :] = 0
        return states

    def times(self) -> list[tuple[slice, slice]]:
        """For each time, its rows, and the rows of the states that they follow."""
        bounds = self._bounds.tolist()
        spans = zip(itertools.pairwise(bounds), [self.rows, *bounds], strict=False)
        return [(slice(start, stop), slice(at, at + stop - start)) for (start, stop), at in spans]

    def rows_before(self) -> Array:
        """The same for each row."""
        return runs(np.append(self.rows, self._bounds[:-1])[:-1], self._bounds)

    def by_gate(self, matrix: Array) -> Array:
        """[row, gate * size] seen as [gate, row, size]."""
        return matrix.reshape(len(matrix), self.gate_count, self.size).swapaxes(0, 1)

    def joint_bias(self) -> Array:
        """As much of the two biases as can be added ahead of the recurrence."""
        bias: Array = self.tensors["bias_ih"] + self.tensors["bias_hh"]
        return bias

    def project(self, x: Array) -> None:
        """Start the gates with the input's share, for all times at once."""
        weights = self.by_gate(self.tensors["weight_ih"].T)
        biases = self.by_gate(self.joint_bias()[None])

        def fill(rows: slice) -> None:
            gates = np.matmul(x[rows], weights, self.gates[:, rows])
            gates += biases

        split(fill, self.rows, self.gates.size * x.shape[1])

    def recurrent_weights(self) -> Array:
        """weight_hh as [gate, size in, size out]."""
        return np.ascontiguousarray(self.by_gate(self.tensors["weight_hh"].T))

    def forward(self) -> None:
        """Fill `hidden`, after `project`."""
        raise NotImplementedError

    def backward(self) -> None:
        """Fill `gate_gradients` from the states "hidden_gradient", which are overwritten."""
        raise NotImplementedError

    def gate_gradients(self) -> tuple[Array, Array]:
        """Those of the input's share in the gates, and of the state's."""
        raise NotImplementedError


class LstmCell(RecurrentCell):
    """cell = forget * cell + input * candidate, and hidden = output * tanh(cell)."""

    gate_count = 4  # Input, forget, candidate, output.

    def gate_gradients(self) -> tuple[Array, Array]:
        shared = self.buffer("gate_gradients", self.rows, 4 * self.size)
        return shared, shared

    def forward(self) -> None:
        weights, cells = self.recurrent_weights(), self.states("cells")
        squashed = self.buffer("squashed", self.rows, self.size)
        room = self.buffer("room", 4, self.widest, self.size)
        for now, before in self.times():
            gates, spare = self.gates[:, now], room[:, : now.stop - now.start]
            gates += np.matmul(self.hidden[before], weights, spare)
            input, forget, candidate, output = gates
            fast_sigmoid(gates[:2], gates[:2])
            fast_sigmoid(output, output)
            np.tanh(candidate, candidate)
            cell = np.multiply(forget, cells[before], cells[now])
            cell += np.multiply(input, candidate, spare[0])
            np.multiply(output, np.tanh(cell, squashed[now]), self.hidden[now])

    def backward(self) -> None:
        cells, squashed = self.states("cells"), self.buffer("squashed", self.rows, self.size)
        hidden_gradient, result = self.states("hidden_gradient"), self.gate_gradients()[0]
        room = self.buffer("room", 4, self.widest, self.size)
        carried = self.buffer("carried", self.widest, self.size)
        carried.fill(0)
        for now, before in reversed(self.times()):
            count, gates, of_hidden = now.stop - now.start, self.gates[:, now], hidden_gradient[now]
            input, forget, candidate, output = gates
            of_cell, of_gates = carried[:count], room[:, :count]
            of_input, of_forget, of_candidate, of_output = of_gates
            spare = tanh_slope(squashed[now], of_input)
            spare *= output
            spare *= of_hidden
            of_cell += spare
            _sigmoid_slope(gates[:2], of_gates[:2])
            tanh_slope(candidate, of_candidate)
            _sigmoid_slope(output, of_output)
            of_input *= candidate
            of_forget *= cells[before]
            of_candidate *= input
            of_gates[:3] *= of_cell
            of_output *= squashed[now]
            of_output *= of_hidden
            of_cell *= forget
            self.by_gate(result[now])[...] = of_gates
            hidden_gradient[before] += np.matmul(result[now], self.tensors["weight_hh"], spare)


class GruCell(RecurrentCell):
    """hidden = candidate + update * (hidden - candidate).

    The reset gate scales the state's share in the candidate, bias included, as in PyTorch.
    """

    gate_count = 3  # Reset, update, candidate.

    def joint_bias(self) -> Array:
        return np.append(super().joint_bias()[: -self.size], self.tensors["bias_ih"][-self.size :])

    def gate_gradients(self) -> tuple[Array, Array]:
        from_input, from_state = self.buffer("gate_gradients", 2, self.rows, 3 * self.size)
        return from_input, from_state

    def forward(self) -> None:
        own_bias = self.tensors["bias_hh"][-self.size :]
        weights, recalled = self.recurrent_weights(), self.buffer("recalled", self.rows, self.size)
        room = self.buffer("room", 3, self.widest, self.size)
        for now, before in self.times():
            reset, update, candidate = self.gates[:, now]
            shares = np.matmul(self.hidden[before], weights, room[:, : len(reset)])
            fast_sigmoid(np.add(reset, shares[0], reset), reset)
            fast_sigmoid(np.add(update, shares[1], update), update)
            np.add(shares[2], own_bias, recalled[now])
            candidate += np.multiply(reset, recalled[now], shares[2])
            np.tanh(candidate, candidate)
            hidden = np.subtract(self.hidden[before], candidate, self.hidden[now])
            hidden *= update
            hidden += candidate

    def backward(self) -> None:
        recalled = self.buffer("recalled", self.rows, self.size)
        from_input, from_state = self.gate_gradients()
        hidden_gradient = self.states("hidden_gradient")
        room = self.buffer("room", 3, self.widest, self.size)
        for now, before in reversed(self.times()):
            reset, update, candidate = self.gates[:, now]
            of_hidden, of_gates = hidden_gradient[now], room[:, : len(reset)]
            of_reset, of_update, of_candidate = of_gates
            kept = np.multiply(of_hidden, update, of_reset)
            hidden_gradient[before] += kept
            of_hidden -= kept  # What is left goes to the candidate.
            np.subtract(self.hidden[before], candidate, of_update)
            of_update *= update
            of_update *= of_hidden
            tanh_slope(candidate, of_candidate)
            of_candidate *= of_hidden
            _sigmoid_slope(reset, of_reset)
            of_reset *= recalled[now]
            of_reset *= of_candidate
            self.by_gate(from_input[now])[...] = of_gates
            of_candidate *= reset
            self.by_gate(from_state[now])[...] = of_gates
            hidden_gradient[before] += np.matmul(from_state[now], self.tensors["weight_hh"], kept)


def recur(function: Callable[[RecurrentCell], None], cells: list[RecurrentCell]) -> None:
    """Run each direction, side by side if a single step is worth the threads."""
    if threads_for(sum(cell.widest * cell.tensors["weight_hh"].size for cell in cells)) > 1:
        in_parallel(function, cells)
    else:
        for cell in cells:
            function(cell)


def fast_sigmoid(x: Array, out: Array) -> Array:
    """(1 + tanh(x / 2)) / 2, which is faster than exp, but rounds the far lower tail to 0."""
    np.tanh(np.multiply(x, 0.5, out), out)
    out *= 0.5
    out += 0.5
    return out


def _sigmoid_slope(y: Array, out: Array) -> Array:
    np.subtract(y, np.square(y, out), out)
    return out


def tanh_slope(y: Array, out: Array) -> Array:
    np.subtract(1, np.square(y, out), out)
    return out
