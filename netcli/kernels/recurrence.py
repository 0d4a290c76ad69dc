"""The arithmetic of LSTM and GRU, along one direction of a batch in time-major order.

Gates are kept as [gate, row, size], so that one gate at one time is one stretch of memory, on
which NumPy's loops are fastest. Their gradients are [row, gate * size], as the products want.

Only the recurrence itself must go step by step. The other products are made for a period of several
steps at a time, by other threads: ahead of it going forward, and behind it going backward.
"""

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from netcli.arrays import Array, offsets_of, runs
from netcli.kernels.context import Context
from netcli.kernels.lookup import gather
from netcli.kernels.matmul import sum_rows
from netcli.kernels.sequences import step_numbers
from netcli.kernels.threads import Job, run_once, run_producers, threads_for

TENSOR_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
# Each period has gradients of its own for the tensors, which must be added up.
_MOST_PERIODS = 8
_PERIOD_ROWS, _PERIOD_WORK = 64, 8_000_000  # The least for efficient products on another thread.
# A time's rows, and the rows of the states that they follow.
TimeSlices = list[tuple[slice, slice]]


class Period(NamedTuple):
    times: TimeSlices
    rows: slice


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
    """Holds no arrays of its own: what `forward` leaves for `backward` is in the ctx."""

    # Each gate's sum is scaled by its factor, by way of the weights, to be ready for `exp`.
    gate_factors: ClassVar[tuple[int, ...]]

    def __init__(self, ctx: Context, direction: str) -> None:
        self.tensors = {name: ctx.tensors[name + direction] for name in TENSOR_NAMES}
        self.direction, self._ctx, self.gate_count = direction, ctx, len(self.gate_factors)
        self.order, self._bounds = ctx.saved[direction], ctx.saved["bounds"]
        self.rows, self.size = len(self.order), self.tensors["weight_hh"].shape[1]
        self.widest = int(self._bounds[:2][-1])  # The number of sequences that have a step.
        self.gates = self.buffer("gates", self.gate_count, self.rows, self.size)
        self.x = self.buffer("x", self.rows, self.tensors["weight_ih"].shape[1])
        self.hidden = self.states("hidden")
        self.work = self.gates.size * (self.x.shape[1] + self.size)  # Of the forward products.
        self.periods = self._periods()

    def buffer(self, name: str, *shape: int) -> Array:
        return self._ctx.buffers.get(name + self.direction, shape)

    def states(self, name: str) -> Array:
        """A state for each row, and after them the zeros from which every sequence starts."""
        states = self.buffer(name, self.rows + self.widest, self.size)
        states[self.rows :] = 0
        return states

    def _periods(self) -> list[Period]:
        """All times, in runs with about as many rows each."""
        bounds = self._bounds.tolist()
        spans = zip(itertools.pairwise(bounds), [self.rows, *bounds], strict=False)
        times = [(slice(start, stop), slice(at, at + stop - start)) for (start, stop), at in spans]
        count = min(self.work // _PERIOD_WORK, self.rows // _PERIOD_ROWS, _MOST_PERIODS)
        if count < 2 or threads_for(self.work) == 1:
            return [Period(times, slice(0, self.rows))]
        cuts = sorted({bisect_left(bounds, self.rows * at // count) for at in range(count + 1)})
        return [
            Period(times[first:last], slice(bounds[first], bounds[last]))
            for first, last in itertools.pairwise(cuts)
        ]

    @cached_property
    def rows_before(self) -> Array:
        """For each row, that of the state which it follows."""
        return runs(np.append(self.rows, self._bounds[:-1])[:-1], self._bounds)

    def by_gate(self, matrix: Array) -> Array:
        """[row, gate * size] seen as [gate, row, size]."""
        return matrix.reshape(len(matrix), self.gate_count, self.size).swapaxes(0, 1)

    def joint_bias(self) -> Array:
        """As much of the two biases as can be added ahead of the recurrence."""
        bias: Array = self.tensors["bias_ih"] + self.tensors["bias_hh"]
        return bias

    def scaled_tensors(self) -> list[Array]:
        """The two weights and the joint bias as [gate, size in, size out], with the factors."""
        factors = np.array(self.gate_factors, self.gates.dtype)[:, None, None]
        matrices = self.tensors["weight_ih"].T, self.tensors["weight_hh"].T, self.joint_bias()[None]
        of_input, of_state, biases = (self.by_gate(each) * factors for each in matrices)
        return [of_input, np.ascontiguousarray(of_state), biases]

    def forward(self, x: Array) -> Iterator[Job]:
        """Fill `hidden`, from the batch's rows in their own order."""
        of_input, of_state, biases = self._ctx.derived(self.direction, self.scaled_tensors)

        def project(rows: slice) -> None:
            """Start the gates with the input's share."""
            gates = self.gates[:, rows]
            np.matmul(gather(x, self.order[rows], self.x[rows]), of_input, gates)
            gates += biases

        projections = [run_once(partial(project, period.rows)) for period in self.periods]
        yield from projections[1:]
        for period, projection in zip(self.periods, projections, strict=True):
            projection()
            with np.errstate(over="ignore"):
                self.steps_forward(period.times, of_state)
            if self._ctx.needs_backward:
                yield partial(self.find_slopes, period.rows)

    def backward(self, gradient: Array, needs_input_gradient: bool) -> Iterator[Job]:
        """From that of `hidden`, fill `input_gradient` and the terms for `set_gradients`."""
        gather(gradient, self.order, self.states("hidden_gradient")[: self.rows])
        self.buffer("carried", self.widest, self.size).fill(0)
        before = self.buffer("before", self.rows, self.size)
        spare, of_input = self.buffer("spare", *self.x.shape), self.input_gradient()
        (from_input, from_state), terms = self.gate_gradients(), self._terms()

        def to_tensors(side: str, at: int, of_gates: Array, read: Array) -> None:
            if f"weight_{side}" in terms:
                np.matmul(of_gates.T, read, terms[f"weight_{side}"][at])
            if f"bias_{side}" in terms:
                sum_rows(of_gates, terms[f"bias_{side}"][at])

        def to_input(rows: slice) -> None:
            np.matmul(from_input[rows], self.tensors["weight_ih"], spare[rows])
            of_input[self.order[rows]] = spare[rows]

        for at, (times, rows) in reversed(list(enumerate(self.periods))):
            self.steps_backward(times)
            yield partial(to_tensors, "ih", at, from_input[rows], self.x[rows])
            gather(self.hidden, self.rows_before[rows], before[rows])
            yield partial(to_tensors, "hh", at, from_state[rows], before[rows])
            if needs_input_gradient:
                yield partial(to_input, rows)

    def input_gradient(self) -> Array:
        """This direction's share."""
        return self.buffer("gradient", *self.x.shape)

    def _terms(self) -> dict[str, Array]:
        """Each period's term in the gradient of each trained tensor."""
        return {
            name: self.buffer(f"terms of {name}", len(self.periods), *tensor.shape)
            for name, tensor in self.tensors.items()
            if name + self.direction in self._ctx.gradients
        }

    def set_gradients(self) -> None:
        for name, terms in self._terms().items():
            terms.sum(axis=0, out=self._ctx.gradients[name + self.direction])

    def steps_forward(self, times: TimeSlices, weights: Array) -> None:
        """Fill `hidden`, where the gates have the input's share."""
        raise NotImplementedError

    def find_slopes(self, rows: slice) -> None:
        """Do any part of `steps_backward` that needs no gradient, for many times at once."""

    def steps_backward(self, times: TimeSlices) -> None:
        """Fill `gate_gradients` from the states "hidden_gradient", which are overwritten."""
        raise NotImplementedError

    def gate_gradients(self) -> tuple[Array, Array]:
        """Those of the input's share in the gates, and of the state's."""
        raise NotImplementedError


class LstmCell(RecurrentCell):
    """cell = forget * cell + input * candidate, and hidden = output * tanh(cell)."""

    gate_factors = (-1, -1, -2, -1)  # Input, forget, candidate, output.

    def __init__(self, ctx: Context, direction: str) -> None:
        super().__init__(ctx, direction)
        self.cells = self.states("cells")
        self.squashed, self.kept = self.buffer("squashed", 2, self.rows, self.size)

    def gate_gradients(self) -> tuple[Array, Array]:
        shared = self.buffer("gate_gradients", self.rows, 4 * self.size)
        return shared, shared

    def steps_forward(self, times: TimeSlices, weights: Array) -> None:
        cells, squashed = self.cells, self.squashed
        room = self.buffer("room", 4, self.widest, self.size)
        for now, before in times:
            gates, spare = self.gates[:, now], room[:, : now.stop - now.start]
            np.matmul(self.hidden[before], weights, spare)
            spare += gates
            input, forget, candidate, output = _sigmoid_of_negative(spare, gates)
            candidate += candidate
            candidate -= 1  # tanh(x) = 2 * sigmoid(2 * x) - 1
            cell = np.multiply(forget, cells[before], cells[now])
            cell += np.multiply(input, candidate, spare[0])
            np.multiply(output, np.tanh(cell, squashed[now]), self.hidden[now])

    def find_slopes(self, rows: slice) -> None:
        """Overwrite each gate with the cell's slope by that gate's sum or, for the output gate,
        with that of `hidden`. `squashed` gets the slope of `hidden` by the cell, and `kept` the
        forget gate.
        """
        input, forget, candidate, output = self.gates[:, rows]
        hidden, squashed, kept = self.hidden[rows], self.squashed[rows], self.kept[rows]
        np.subtract(output, np.multiply(hidden, squashed, squashed), squashed)
        np.subtract(hidden, np.multiply(hidden, output, output), output)
        added = np.multiply(input, candidate, kept)
        np.subtract(input, np.multiply(added, candidate, candidate), candidate)
        np.subtract(added, np.multiply(added, input, input), input)
        kept[...] = forget
        _sigmoid_slope(kept, forget)
        forget *= self.cells[self.rows_before[rows]]

    def steps_backward(self, times: TimeSlices) -> None:
        hidden_gradient, result = self.states("hidden_gradient"), self.gate_gradients()[0]
        room = self.buffer("room", 4, self.widest, self.size)
        carried = self.buffer("carried", self.widest, self.size)
        for now, before in reversed(times):
            count, of_hidden = now.stop - now.start, hidden_gradient[now]
            of_cell, of_gates = carried[:count], room[:, :count]
            of_cell += np.multiply(of_hidden, self.squashed[now], of_gates[0])
            np.multiply(self.gates[:3, now], of_cell, of_gates[:3])
            np.multiply(self.gates[3, now], of_hidden, of_gates[3])
            of_cell *= self.kept[now]
            self.by_gate(result[now])[...] = of_gates
            hidden_gradient[before] += np.matmul(
                result[now], self.tensors["weight_hh"], of_gates[0]
            )


class GruCell(RecurrentCell):
    """hidden = candidate + update * (hidden - candidate).

    The reset gate scales the state's share in the candidate, bias included, as in PyTorch.
    """

    gate_factors = (-1, -1, 1)  # Reset, update, candidate.

    def joint_bias(self) -> Array:
        return np.append(super().joint_bias()[: -self.size], self.tensors["bias_ih"][-self.size :])

    def gate_gradients(self) -> tuple[Array, Array]:
        from_input, from_state = self.buffer("gate_gradients", 2, self.rows, 3 * self.size)
        return from_input, from_state

    def steps_forward(self, times: TimeSlices, weights: Array) -> None:
        own_bias = self.tensors["bias_hh"][-self.size :]
        recalled = self.buffer("recalled", self.rows, self.size)
        room = self.buffer("room", 3, self.widest, self.size)
        for now, before in times:
            reset, update, candidate = self.gates[:, now]
            shares = np.matmul(self.hidden[before], weights, room[:, : len(reset)])
            both = self.gates[:2, now]
            _sigmoid_of_negative(np.add(both, shares[:2], shares[:2]), both)
            np.add(shares[2], own_bias, recalled[now])
            candidate += np.multiply(reset, recalled[now], shares[2])
            np.tanh(candidate, candidate)
            hidden = np.subtract(self.hidden[before], candidate, self.hidden[now])
            hidden *= update
            hidden += candidate

    def steps_backward(self, times: TimeSlices) -> None:
        recalled = self.buffer("recalled", self.rows, self.size)
        from_input, from_state = self.gate_gradients()
        hidden_gradient = self.states("hidden_gradient")
        room = self.buffer("room", 3, self.widest, self.size)
        for now, before in reversed(times):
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


def recur(cells: list[RecurrentCell], passes: list[Iterator[Job]]) -> None:
    """Make each direction's pass, side by side if a single step is worth the threads."""
    step = sum(cell.widest * cell.tensors["weight_hh"].size for cell in cells)
    sources = passes if threads_for(step) > 1 else [itertools.chain(*passes)]
    run_producers(sources, min(threads_for(sum(cell.work for cell in cells)), _MOST_PERIODS))


def _sigmoid_of_negative(x: Array, out: Array) -> Array:
    """1 / (1 + exp(x)). It overwrites `x`."""
    np.exp(x, x)
    x += 1
    np.divide(1, x, out)
    return out


def _sigmoid_slope(y: Array, out: Array) -> Array:
    np.subtract(y, np.square(y, out), out)
    return out


def tanh_slope(y: Array, out: Array) -> Array:
    np.subtract(1, np.square(y, out), out)
    return out
