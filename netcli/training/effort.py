"""How much shuffling a net can afford. Work is counted, not timed, so that reports repeat."""

import math
from collections.abc import Sequence

from netcli.arrays import VARYING, Packed, Sizes
from netcli.engine.network import Network, Node
from netcli.model.members import Member
from netcli.training.evaluate import Fold, count_rows

# Work is in multiply-adds of a matrix product. The whole budget is a few seconds of one core.
_BUDGET = 1.5e11
_PER_VALUE, _PER_OUTPUT, _PER_CALL = 50, 400, 1e6
_FEWEST_ROWS, _ENOUGH_ROWS, _MOST_ROWS = 8, 200, 5000
_FEWEST_GROUPS, _MOST_GROUPS = 8, 1024
_MOST_REPEATS = 5


class Effort:
    """The rows, groups and repeats that permutation importance can afford.

    As work grows, the rows go down to 200, then the repeats to 1, then the groups, then the rows.
    """

    def __init__(self, members: Sequence[Member], folds: Sequence[Fold], share: float) -> None:
        """Plan for `members` like those of each fold, with this share of the budget."""
        inputs, networks = folds[0].rows.examples.inputs, [x.network for x in members]
        lengths = [len(each.steps) / len(each) for each in inputs if isinstance(each, Packed)]
        self._per_row = sum(_net_work(each, max(lengths, default=1)) for each in networks)
        self._per_pass = len(folds) * sum(len(list(x.nodes())) + 4 for x in networks) * _PER_CALL
        self._available, self._budget = count_rows(folds), share * _BUDGET

    def _passes(self, rows: int) -> int:
        return int(self._budget / (self._per_pass + self._per_row * min(rows, self._available)))

    def groups(self) -> int:
        """How many parts of an input can be shuffled one by one."""
        return min(max(self._passes(_ENOUGH_ROWS), _FEWEST_GROUPS), _MOST_GROUPS)

    def rows(self, groups: int) -> int:
        once = int(self._budget / (self._per_row * groups))
        return min(max(once // _MOST_REPEATS, min(once, _ENOUGH_ROWS), _FEWEST_ROWS), _MOST_ROWS)

    def repeats(self, groups: int, rows: int) -> int:
        return min(max(round(self._passes(rows) / groups), 1), _MOST_REPEATS)


def _net_work(network: Network, length: float) -> float:
    work = sum(_work(node, length) for node in network.nodes())
    work += _PER_VALUE * sum(_count(chain.input, length) for chain in network.inputs)
    work += _PER_OUTPUT * sum(_count(head.output, length) for head in network.heads)
    return max(work, 1)


def _count(sizes: Sizes, length: float) -> float:
    return math.prod(length if size == VARYING else size for size in sizes)


def _work(node: Node, length: float) -> float:
    """Roughly: each weight is used once at every step or pixel, and every value is written."""
    weights = sum(math.prod(tensor.shape) for tensor in node.tensors().values())
    written = _count(node.output, length)
    if node.layer.type == "embedding" or not weights:
        return _PER_VALUE * written
    if node.layer.type == "linear":
        return written * (_PER_VALUE + node.tensors()["weight"].shape[-1])
    places = _count(node.output[1:] if len(node.output) == 3 else node.input[:-1], length)
    pairs = places**2 * (_PER_VALUE + node.input[-1]) if "attention" in node.layer.type else 0
    return _PER_VALUE * written + places * weights + pairs
