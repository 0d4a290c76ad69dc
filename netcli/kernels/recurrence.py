"""The LSTM and GRU cells run one direction of a batch in time-major order.

Gates are stored as [gate, row, size], so that one gate at one time step is contiguous, which NumPy
loops over fastest. Their gradients are [row, gate * size], as the products need.

Only the recurrence itself is sequential. Other threads compute the remaining products for a segment
of several time steps at once: ahead of the forward pass, and behind the backward pass.
"""

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from netcli.arrays import Array, concat_ranges, offsets_of
from netcli.kernels.context import Context
from netcli.kernels.lookup import gather
from netcli.kernels.matmul import sum_rows
from netcli.kernels.sequences import step_positions
from netcli.kernels.threads import Job, run_once, run_producers, threads_for

TENSOR_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
# Each segment has its own partial gradients of the tensors, which must be added up.
_MAX_SEGMENTS = 8
# Smaller segments gain nothing from another thread.
_MIN_SEGMENT_ROWS, _MIN_SEGMENT_WORK = 64, 8_000_000
# For each time step, its rows and the rows of the previous states.
TimeSlices = list[tuple[slice, slice]]


def time_major(offsets: Array) -> tuple[tuple[Array, Array], Array]:
    """Return the rows in forward and in reverse time-major order, and each time step's bounds.

    All first steps come first, then all second steps, and so on. Sequences are sorted by falling
    length, as in PyTorch's PackedSequence, so those still running are a prefix of the step before.
    """
    lengths = np.diff(offsets)
    running = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    bounds = offsets_of(running)
    times = np.repeat(np.arange(len(running)), running)
    sequences = np.argsort(-lengths, kind="stable")[step_positions(bounds)]
    return (offsets[sequences] + times, offsets[sequences + 1] - 1 - times), bounds


class RecurrentCell:
    """A cell runs one direction of one recurrent layer, and keeps its arrays in the context."""

    # The weights scale each gate's pre-activation by its factor, ready for `exp`.
    gate_factors: ClassVar[tuple[int, ...]]

    def __init__(self, ctx: Context, direction: str) -> None:
        self.tensors = {name: ctx.tensors[name + direction] for name in TENSOR_NAMES}
        self.direction, self._ctx, self.gate_count = direction, ctx, len(self.gate_factors)
        self.order, self._bounds = ctx.saved[direction], ctx.saved["bounds"]
        self.rows, self.size = len(self.order), self.tensors["weight_hh"].shape[1]
        self.batch_size = int(self._bounds[:2][-1])  # The sequences that are not empty.
        self.gates = self.buffer("gates", self.gate_count, self.rows, self.size)
        self.x = self.buffer("x", self.rows, self.tensors["weight_ih"].shape[1])
        self.hidden = self.states("hidden")
        self.workspace = self.buffer("workspace", self.gate_count, self.batch_size, self.size)
        self.work = self.gates.size * (self.x.shape[1] + self.size)  # Of the forward products.
        self.segments = self._segments()

    def buffer(self, name: str, *shape: int) -> Array:
        """Return one of this direction's named buffers."""
        return self._ctx.buffers.get(name + self.direction, shape)

    def states(self, name: str) -> Array:
        """Return a buffer with a state for each row, followed by the zero initial states."""
        states = self.buffer(name, self.rows + self.batch_size, self.size)
        states[self.rows :] = 0
        return states

    def _segments(self) -> list[tuple[TimeSlices, slice]]:
        """Split the time steps into runs of about equal size, each with the rows it covers."""
        bounds = self._bounds.tolist()
        spans = zip(itertools.pairwise(bounds), [self.rows, *bounds], strict=False)
        times = [
            (slice(start, stop), slice(index, index + stop - start))
            for (start, stop), index in spans
        ]
        count = min(self.work // _MIN_SEGMENT_WORK, self.rows // _MIN_SEGMENT_ROWS, _MAX_SEGMENTS)
        if count < 2 or threads_for(self.work) == 1:
            return [(times, slice(0, self.rows))]
        cuts = sorted(
            {bisect_left(bounds, self.rows * index // count) for index in range(count + 1)}
        )
        return [
            (times[first:last], slice(bounds[first], bounds[last]))
            for first, last in itertools.pairwise(cuts)
        ]

    @cached_property
    def previous_rows(self) -> Array:
        """Each row's previous state lies at this row of `states`."""
        return concat_ranges(np.append(self.rows, self._bounds[:-1])[:-1], self._bounds)

    def by_gate(self, matrix: Array) -> Array:
        """View [row, gate * size] as [gate, row, size]."""
        return matrix.reshape(len(matrix), self.gate_count, self.size).swapaxes(0, 1)

    def combined_bias(self) -> Array:
        """Return the part of the two biases that can be added before the recurrence."""
        bias: Array = self.tensors["bias_ih"] + self.tensors["bias_hh"]
        return bias

    def scaled_tensors(self) -> list[Array]:
        """Return both weights and the bias as [gate, inputs, size], times the gate factors."""
        factors = np.array(self.gate_factors, self.gates.dtype)[:, None, None]
        matrices = (
            self.tensors["weight_ih"].T,
            self.tensors["weight_hh"].T,
            self.combined_bias()[None],
        )
        input_weights, hidden_weights, biases = (
            self.by_gate(matrix) * factors for matrix in matrices
        )
        return [input_weights, np.ascontiguousarray(hidden_weights), biases]

    def forward(self, x: Array) -> Iterator[Job]:
        """Fill `hidden` from the rows `x`, and yield the jobs that other threads can take."""
        input_weights, hidden_weights, biases = self._ctx.cached_from_tensors(
            self.direction, self.scaled_tensors
        )

        def project(rows: slice) -> None:
            """Initialise the gates with the input projection."""
            gates = self.gates[:, rows]
            np.matmul(gather(x, self.order[rows], self.x[rows]), input_weights, gates)
            gates += biases

        projections = [run_once(partial(project, rows)) for _, rows in self.segments]
        yield from projections[1:]
        for (times, rows), projection in zip(self.segments, projections, strict=True):
            projection()
            with np.errstate(over="ignore"):
                self.steps_forward(times, hidden_weights)
            if self._ctx.needs_backward:
                yield partial(self.precompute_derivatives, rows)

    def backward(self, gradient: Array, needs_input_gradient: bool) -> Iterator[Job]:
        """Backpropagate the gradient of `hidden`, and yield jobs for other threads."""
        gather(gradient, self.order, self.states("hidden_gradient")[: self.rows])
        self.buffer("carried", self.batch_size, self.size).fill(0)  # An LSTM's cell gradient.
        previous = self.buffer("previous", self.rows, self.size)
        scratch, input_grad = self.buffer("scratch", *self.x.shape), self.input_gradient()
        (from_input, from_state), partials = self.gate_gradients(), self._partial_gradients()

        def tensor_gradients(side: str, index: int, gates_grad: Array, inputs: Array) -> None:
            if f"weight_{side}" in partials:
                np.matmul(gates_grad.T, inputs, partials[f"weight_{side}"][index])
            if f"bias_{side}" in partials:
                sum_rows(gates_grad, partials[f"bias_{side}"][index])

        def input_gradients(rows: slice) -> None:
            np.matmul(from_input[rows], self.tensors["weight_ih"], scratch[rows])
            input_grad[self.order[rows]] = scratch[rows]

        for index, (times, rows) in reversed(list(enumerate(self.segments))):
            self.steps_backward(times)
            yield partial(tensor_gradients, "ih", index, from_input[rows], self.x[rows])
            gather(self.hidden, self.previous_rows[rows], previous[rows])
            yield partial(tensor_gradients, "hh", index, from_state[rows], previous[rows])
            if needs_input_gradient:
                yield partial(input_gradients, rows)

    def input_gradient(self) -> Array:
        """Return the buffer for this direction's term of the input's gradient."""
        return self.buffer("gradient", *self.x.shape)

    def _partial_gradients(self) -> dict[str, Array]:
        """Return buffers for each segment's term of each trainable tensor's gradient."""
        return {
            name: self.buffer(f"partials of {name}", len(self.segments), *tensor.shape)
            for name, tensor in self.tensors.items()
            if name + self.direction in self._ctx.gradients
        }

    def set_gradients(self) -> None:
        """Sum the segments' terms into the tensors' gradients."""
        for name, partials in self._partial_gradients().items():
            partials.sum(axis=0, out=self._ctx.gradients[name + self.direction])

    def steps_forward(self, times: TimeSlices, weights: Array) -> None:
        """Run the recurrence over these time steps, whose gates hold the input projection."""
        raise NotImplementedError

    def precompute_derivatives(self, rows: slice) -> None:
        """Do the part of `steps_backward` that needs no gradient, for many time steps at once."""

    def steps_backward(self, times: TimeSlices) -> None:
        """Backpropagate through time, from the "hidden_gradient" states into `gate_gradients`."""
        raise NotImplementedError

    def gate_gradients(self) -> tuple[Array, Array]:
        """Return the buffers for the gradients of the input and the hidden projections."""
        raise NotImplementedError


class LstmCell(RecurrentCell):
    """An LSTM computes cell = forget * cell + input * candidate, hidden = output * tanh(cell)."""

    gate_factors = (-1, -1, -2, -1)  # Input, forget, candidate, output.

    def __init__(self, ctx: Context, direction: str) -> None:
        super().__init__(ctx, direction)
        self.cells = self.states("cells")
        self.tanh_cells, self.retained = self.buffer("tanh_cells", 2, self.rows, self.size)

    def gate_gradients(self) -> tuple[Array, Array]:
        shared = self.buffer("gate_gradients", self.rows, 4 * self.size)
        return shared, shared

    def steps_forward(self, times: TimeSlices, weights: Array) -> None:
        cells, tanh_cells = self.cells, self.tanh_cells
        for now, previous in times:
            gates, scratch = self.gates[:, now], self.workspace[:, : now.stop - now.start]
            np.matmul(self.hidden[previous], weights, scratch)
            scratch += gates
            input, forget, candidate, output = _sigmoid_of_negative(scratch, gates)
            candidate += candidate
            candidate -= 1  # tanh(x) = 2 * sigmoid(2 * x) - 1
            cell = np.multiply(forget, cells[previous], cells[now])
            cell += np.multiply(input, candidate, scratch[0])
            np.multiply(output, np.tanh(cell, tanh_cells[now]), self.hidden[now])

    def precompute_derivatives(self, rows: slice) -> None:
        """Overwrite the saved activations with the derivatives that the backward pass needs.

        Each gate becomes d cell / d pre-activation, or d hidden / d pre-activation for the output
        gate. `tanh_cells` becomes d hidden / d cell, and `retained` the forget gate.
        """
        input, forget, candidate, output = self.gates[:, rows]
        hidden, tanh_cells, retained = self.hidden[rows], self.tanh_cells[rows], self.retained[rows]
        np.subtract(output, np.multiply(hidden, tanh_cells, tanh_cells), tanh_cells)
        np.subtract(hidden, np.multiply(hidden, output, output), output)
        added = np.multiply(input, candidate, retained)
        np.subtract(input, np.multiply(added, candidate, candidate), candidate)
        np.subtract(added, np.multiply(added, input, input), input)
        retained[...] = forget
        _sigmoid_derivative(retained, forget)
        forget *= self.cells[self.previous_rows[rows]]

    def steps_backward(self, times: TimeSlices) -> None:
        hidden_gradient, result = self.states("hidden_gradient"), self.gate_gradients()[0]
        carried = self.buffer("carried", self.batch_size, self.size)
        for now, previous in reversed(times):
            count, hidden_grad = now.stop - now.start, hidden_gradient[now]
            cell_grad, gates_grad = carried[:count], self.workspace[:, :count]
            cell_grad += np.multiply(hidden_grad, self.tanh_cells[now], gates_grad[0])
            np.multiply(self.gates[:3, now], cell_grad, gates_grad[:3])
            np.multiply(self.gates[3, now], hidden_grad, gates_grad[3])
            cell_grad *= self.retained[now]
            self.by_gate(result[now])[...] = gates_grad
            hidden_gradient[previous] += np.matmul(
                result[now], self.tensors["weight_hh"], gates_grad[0]
            )


class GruCell(RecurrentCell):
    """A GRU computes hidden = candidate + update * (hidden - candidate).

    The reset gate scales the candidate's hidden projection, bias included, as in PyTorch.
    """

    gate_factors = (-1, -1, 1)  # Reset, update, candidate.

    def combined_bias(self) -> Array:
        reset_and_update = super().combined_bias()[: -self.size]
        return np.append(reset_and_update, self.tensors["bias_ih"][-self.size :])

    def gate_gradients(self) -> tuple[Array, Array]:
        from_input, from_state = self.buffer("gate_gradients", 2, self.rows, 3 * self.size)
        return from_input, from_state

    def steps_forward(self, times: TimeSlices, weights: Array) -> None:
        candidate_bias = self.tensors["bias_hh"][-self.size :]
        hidden_candidate = self.buffer("hidden_candidate", self.rows, self.size)
        for now, previous in times:
            reset, update, candidate = self.gates[:, now]
            projected = np.matmul(self.hidden[previous], weights, self.workspace[:, : len(reset)])
            both = self.gates[:2, now]
            _sigmoid_of_negative(np.add(both, projected[:2], projected[:2]), both)
            np.add(projected[2], candidate_bias, hidden_candidate[now])
            candidate += np.multiply(reset, hidden_candidate[now], projected[2])
            np.tanh(candidate, candidate)
            hidden = np.subtract(self.hidden[previous], candidate, self.hidden[now])
            hidden *= update
            hidden += candidate

    def steps_backward(self, times: TimeSlices) -> None:
        hidden_candidate = self.buffer("hidden_candidate", self.rows, self.size)
        from_input, from_state = self.gate_gradients()
        hidden_gradient = self.states("hidden_gradient")
        for now, previous in reversed(times):
            reset, update, candidate = self.gates[:, now]
            hidden_grad, gates_grad = hidden_gradient[now], self.workspace[:, : len(reset)]
            reset_grad, update_grad, candidate_grad = gates_grad
            retained = np.multiply(hidden_grad, update, reset_grad)
            hidden_gradient[previous] += retained
            hidden_grad -= retained  # What is left goes to the candidate.
            np.subtract(self.hidden[previous], candidate, update_grad)
            update_grad *= update
            update_grad *= hidden_grad
            tanh_derivative(candidate, candidate_grad)
            candidate_grad *= hidden_grad
            _sigmoid_derivative(reset, reset_grad)
            reset_grad *= hidden_candidate[now]
            reset_grad *= candidate_grad
            self.by_gate(from_input[now])[...] = gates_grad
            candidate_grad *= reset
            self.by_gate(from_state[now])[...] = gates_grad
            hidden_gradient[previous] += np.matmul(
                from_state[now], self.tensors["weight_hh"], retained
            )


def run_recurrence(cells: list[RecurrentCell], passes: list[Iterator[Job]]) -> None:
    """Run each direction's pass, in parallel if one time step is large enough."""
    step = sum(cell.batch_size * cell.tensors["weight_hh"].size for cell in cells)
    sources = passes if threads_for(step) > 1 else [itertools.chain(*passes)]
    run_producers(sources, min(threads_for(sum(cell.work for cell in cells)), _MAX_SEGMENTS))


def _sigmoid_of_negative(x: Array, out: Array) -> Array:
    """Write 1 / (1 + exp(x)) to `out`, overwriting `x`."""
    np.exp(x, x)
    x += 1
    np.divide(1, x, out)
    return out


def _sigmoid_derivative(y: Array, out: Array) -> Array:
    """Write y * (1 - y) to `out`, where y is the sigmoid's output."""
    np.subtract(y, np.square(y, out), out)
    return out


def tanh_derivative(y: Array, out: Array) -> Array:
    """Write 1 - y ** 2 to `out`, where y is the output of tanh."""
    np.subtract(1, np.square(y, out), out)
    return out
