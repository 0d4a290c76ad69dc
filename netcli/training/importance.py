"""Permutation importance: how far the loss rises when a column is shuffled among the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Values, is_varying, select
from netcli.engine.backbone import Backbone, BackboneInference
from netcli.features.feature import Feature
from netcli.model.members import Member, with_networks
from netcli.model.model import Model
from netcli.model.plan import Outputs, shared_backbone
from netcli.training.effort import Effort
from netcli.training.evaluate import Fold, count_rows
from netcli.training.examples import Minibatch
from netcli.training.objective import Objective

_MOST_VALUES = 2**23


class Group(NamedTuple):
    """Columns that move together, and their values in each input that reads them: all, if None."""

    columns: Sequence[str]
    values: dict[int, Array | None]

    @property
    def is_run(self) -> bool:
        """Whether these are neighbours, which could have moved one by one."""
        return len(self.columns) > 1 and all(each is not None for each in self.values.values())


class Importance(NamedTuple):
    groups: list[Group]
    rises: Array  # [groups, repeats]
    loss: float
    rows: int


def measure_importance(
    model: Model,
    objective: Objective,
    folds: Sequence[Fold],
    head: int | None = None,
    share_of_budget: float = 1,
) -> Importance:
    """Measure the rise in the whole loss, or in one head's part of it.

    Rows are shuffled within their fold, so no member meets a row that it trained on.
    """
    depths = _unshuffled_depths(model)
    effort = Effort(_split(folds[0].members, depths)[1], folds, share_of_budget)
    once = Effort(folds[0].members[:1], folds, share_of_budget)
    groups = _groups(model, effort.groups())
    folds = _sampled(folds, min(effort.rows(len(groups)), once.rows(1)), objective.width)
    rows, random = count_rows(folds), np.random.default_rng(0)
    intact = np.zeros((2, len(model.heads)))
    shuffled = np.zeros((len(groups), effort.repeats(len(groups), rows), *intact.shape))
    for members, (examples, chosen), *_ in folds:
        (backbone, rest), sample = _split(members, depths), examples.select(chosen)
        nets, start = objective.inference(rest), BackboneInference(backbone, members[0].tensors)
        sample = sample._replace(inputs=start(sample.inputs))
        outputs = nets(sample.inputs)
        intact += _sums(objective, outputs, sample)
        for repeat in range(shuffled.shape[1]):
            order = _derangement(len(chosen), random)
            for at, group in enumerate(groups):
                if _moves_whole_rows(group, sample):  # Their outputs move with them.
                    moved: list[Outputs] = [[select(y, order) for y in own] for own in outputs]
                else:
                    moved = nets(_shuffled(sample, group, order, random))
                shuffled[at, repeat] += _sums(objective, moved, sample)
    if head is not None:
        is_other = np.arange(len(model.heads)) != head
        intact[..., is_other] = shuffled[..., is_other] = 0
    loss = objective.value(intact)
    losses = np.array([list(map(objective.value, repeats)) for repeats in shuffled])
    return Importance(groups, losses - loss, loss, rows)


def _split(members: Sequence[Member], depths: Sequence[int]) -> tuple[Backbone, list[Member]]:
    backbone = Backbone(members[0].network, depths)
    return backbone, with_networks(members, backbone.rest_of)


def _unshuffled_depths(model: Model) -> list[int]:
    """Where an input moves whole, layers that the members share run once, and their outputs move.

    Those are all of them if they end in a vector, which is small, and else the frozen ones.
    """
    by_step, chains = any(is_varying(head.sizes) for head in model.heads), model.network.inputs
    depths = list(shared_backbone(model.members, frozen=True, inputs_only=True).depths)
    for at, shared in enumerate(shared_backbone(model.members, inputs_only=True).depths):
        if by_step or model.features[at].behind:
            depths[at] = 0
        elif len(sizes := chains[at].first(shared).output) == 1 and not is_varying(sizes):
            depths[at] = shared
    return depths


def _moves_whole_rows(group: Group, examples: Minibatch) -> bool:
    whole = [at for at, own in group.values.items() if own is None]
    return len(whole) == len(examples.inputs) and not _is_by_step(examples)


def _is_by_step(examples: Minibatch) -> bool:
    return any(isinstance(target.values, Packed) for target in examples.targets)


def _sums(objective: Objective, blends: Sequence[Outputs], examples: Minibatch) -> Array:
    each = [objective.sums(outputs, examples.targets) for outputs in blends]
    return np.asarray(np.mean(each, axis=0))


def _sampled(folds: Sequence[Fold], rows: int, outputs: int) -> list[Fold]:
    """About `rows` rows, or as many as are quick to hold, with the same share of each fold."""
    values = folds[0].rows.examples.values_per_row + outputs
    share = min(rows, _MOST_VALUES / values) / count_rows(folds)
    random, result = np.random.default_rng(0), []
    for fold in folds:
        positions = fold.rows.positions
        count = min(max(int(share * len(positions) + 0.5), 2), len(positions))
        chosen = np.sort(random.choice(positions, count, replace=False))
        result.append(Fold(fold.members, fold.rows._replace(positions=chosen)))
    return [fold for fold in result if len(fold.rows.positions)]


def _groups(model: Model, most: int) -> list[Group]:
    """A column that several inputs read moves in all of them at once."""
    groups: dict[tuple[int | str | None, ...], Group] = {}
    for at, feature in enumerate(model.features):
        for names, values in _parts(feature, most):
            key = (None if feature.columns else at, *names)  # Made-up names may coincide.
            groups.setdefault(key, Group(names, {})).values[at] = values
    return list(groups.values())


def _parts(feature: Feature, most: int) -> list[tuple[Sequence[str], Array | None]]:
    """One for each column of an input, or `most` runs of neighbours if there are more."""
    names, behind = feature.column_names, np.array(feature.behind)
    if not len(behind):
        return [(names, None)]
    count = len(names)
    bounds = ((run[0], run[-1] + 1) for run in np.array_split(np.arange(count), min(count, most)))
    return [
        (names[start:stop], np.flatnonzero((behind >= start) & (behind < stop)))
        for start, stop in bounds
    ]


def _derangement(count: int, random: np.random.Generator) -> Array:
    """An order in which no row keeps its place, which would understate the rise on few rows."""
    cycle, order = random.permutation(count), np.empty(count, np.intp)
    order[cycle] = np.roll(cycle, 1)
    return order


def _shuffled(
    examples: Minibatch, group: Group, order: Array, random: np.random.Generator
) -> list[Values]:
    inputs, by_step = list(examples.inputs), _is_by_step(examples)
    for at, own in group.values.items():
        values = inputs[at]
        if isinstance(values, Packed) and by_step:
            # Each sequence must stay as long as its target, so the steps move instead.
            inputs[at] = Packed(random.permutation(values.steps), values.offsets)
        elif isinstance(values, Packed) or own is None:
            inputs[at] = select(values, order)
        else:
            table = values.reshape(len(values), -1).copy()
            table[:, own] = table[np.ix_(order, own)]
            inputs[at] = table.reshape(values.shape)
    return inputs
