"""The input columns that move a row's answer away from that of a typical row.

The players are columns. A coalition is worth the model's answer for a row that has its own cells
in the coalition's columns, and typical values in the others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Values, is_varying, select, steps_of, value_count
from netcli.data.source import Categories
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Node, dotted
from netcli.errors import NetcliError, counted
from netcli.features.feature import Feature, name_of_group
from netcli.features.typical import Typical, blank
from netcli.heads.base import Fields, Head
from netcli.layers.embedding import Embedding
from netcli.layers.numeric_embedding import NumericEmbedding
from netcli.model.members import Member, by_network, with_networks
from netcli.model.model import Model
from netcli.model.plan import Outputs, Plan, PlanInference, weighted_mean
from netcli.model.predict import Answered
from netcli.notices import notify

MOST_COLUMNS = 1000
MOST_ANSWERS = 100  # Of one head.
_VALUES_AT_ONCE = 2**20
MOST_EXACT = 8
_COALITIONS = 2**MOST_EXACT
_FEWEST_PAIRS = 4


class Players(NamedTuple):
    names: list[str]
    behind: list[Array]  # For each input: the player behind each of its values, or behind all.


class Explainer:
    """Gives the `count` strongest reasons for each row of a batch."""

    def __init__(self, model: Model, count: int) -> None:
        self._model, self._players = model, players_of(model.features)
        self._count = min(count, len(self._players.names))
        self._heads = [at for at, head in enumerate(model.heads) if head.is_explainable]
        self._require_explainable()
        model.signature.require_labels()
        self._coalitions = coalitions_of(len(self._players.names))
        if not model.unlearned and any(feature.typical is None for feature in model.features):
            notify(
                "this model holds no typical row, so effects are measured from a row of centred "
                "numbers and unknown labels. Training it further would give it one."
            )
        typical = [
            each.typical or blank(each.sizes, each.encoder, each.feeds_embedding)
            for each in model.features
        ]
        self._mixer = _Mixer(model.members, typical, self._players)
        self._typical = Answered(
            self._mixer.typical_inputs, model.predictor.combined(self._mixer.typical_outputs)
        )
        width = max(
            sum(value_count(x.output) for x in network.inputs) for network in model.networks
        )
        width += sum(value_count(feature.sizes) for feature in model.features if feature.behind)
        width += len(model.members) * sum(head.width for head in model.heads)
        self._mixes_at_once = max(_VALUES_AT_ONCE // width, 1)

    def _require_explainable(self) -> None:
        model, columns = self._model, len(self._players.names)
        answers = max((len(model.heads[at].explained_names) for at in self._heads), default=0)
        if not self._heads:
            reason = "is for labels, numbers and tables, but this net gives a sequence or a grid"
        elif answers > MOST_ANSWERS:
            reason = f"takes up to {MOST_ANSWERS} answers a row, but this net gives {answers:,}"
        elif columns > MOST_COLUMNS:
            reason = f"takes up to {MOST_COLUMNS:,} input columns, but this net reads {columns:,}"
        elif columns > 1 and is_varying(model.network.main.input):
            reason = f"cannot tell {counted(columns, 'sequence')} apart that are joined by step"
        else:
            return
        raise NetcliError(f"--explain {reason}. Leave it out.")

    def __call__(self, answered: Answered) -> list[Fields]:
        """For each head: `reason_1`, `reason_1_effect` and so on, and the `typical` answer."""
        rows = len(answered.inputs[0])
        size = max(self._mixes_at_once // len(self._coalitions.members), 1)
        blocks = [
            self._reasons(_rows_of(answered, slice(start, start + size)))
            for start in range(0, max(rows, 1), size)
        ]
        fields: list[Fields] = [{} for _ in self._model.heads]
        for at, parts in zip(self._heads, zip(*blocks, strict=True), strict=True):
            whole = map(np.concatenate, zip(*parts, strict=True))
            fields[at] = self._fields(self._model.heads[at], *whole)
        return fields

    def _reasons(self, rows: Answered) -> list[tuple[Array, Array, Array]]:
        """For each head: [rows, answers, count] of players and effects, and the typical answers."""
        count, (members, weights) = len(rows.inputs[0]), self._coalitions
        nobody = self._worths(_rows_of(self._typical, np.zeros(count, np.intp)), rows, 1)
        # A player's weights sum to 0, so the worth of nobody can be taken off every worth.
        effects = [
            (own - typical) @ weights[-1:]
            for own, typical in zip(self._worths(rows, rows, 1), nobody, strict=True)
        ]
        if count and len(members) > 2:
            entered = self._mixer.entered(rows.inputs)
            for start in range(1, len(members) - 1, self._mixes_at_once):
                some = slice(start, min(start + self._mixes_at_once, len(members) - 1))
                mixes = self._mixed(rows, entered, members[some])
                for at, worths in enumerate(self._worths(mixes, rows, len(members[some]))):
                    effects[at] += (worths - nobody[at]) @ weights[some]
        if not all(np.isfinite(each).all() for each in effects):
            raise NetcliError(
                "the net's output is not a finite number for some mix of a row and the typical "
                "one. Check the data for values far larger than those that the net was trained on."
            )
        orders = [np.argsort(-np.abs(each), kind="stable")[..., : self._count] for each in effects]
        return [
            (order.copy(), np.take_along_axis(each, order, -1), typical[..., 0])
            for order, each, typical in zip(orders, effects, nobody, strict=True)
        ]

    def _mixed(self, rows: Answered, entered: Sequence[Sequence[Array]], kept: Array) -> Answered:
        """Each row once for every coalition of `kept`, with its answers."""
        answers = self._model.predictor.combined(self._mixer.outputs(entered, kept))
        if not any(self._model.heads[at].reconstructs for at in self._heads):
            return Answered((), answers)
        inputs = zip(rows.inputs, self._typical.inputs, self._players.behind, strict=True)
        mixes = [_mix(steps_of(x), steps_of(usual), kept[:, own]) for x, usual, own in inputs]
        return Answered(mixes, answers)

    def _worths(self, altered: Answered, rows: Answered, mixes: int) -> list[Array]:
        """For each head, [rows, answers, mixes]."""
        worths = []
        for at in self._heads:
            head, actual = self._model.heads[at], steps_of(rows.answers[at]).repeat(mixes, axis=0)
            with np.errstate(all="ignore"):
                table = head.explained(steps_of(altered.answers[at]), altered.inputs, actual)
            worths.append(table.astype(float).reshape(-1, mixes, table.shape[1]).swapaxes(1, 2))
        return worths

    def _fields(self, head: Head, order: Array, effects: Array, typical: Array) -> Fields:
        def named(columns: Sequence[object]) -> object:
            names = head.explained_names
            return dict(zip(names, columns, strict=True)) if names else columns[0]

        fields: Fields = {}
        for rank in range(self._count):
            players = [Categories(codes, self._players.names) for codes in order[..., rank].T]
            fields[f"reason_{rank + 1}"] = named(players)
            fields[f"reason_{rank + 1}_effect"] = named([*_shortened(effects[..., rank].T)])
        return fields | {"typical": named([*np.ascontiguousarray(typical.T)])}


def players_of(features: Sequence[Feature]) -> Players:
    """Columns that an encoder blends, as of an image, are one player wherever else they go."""
    groups: dict[str, list[str]] = {}  # By each column in them.
    for feature in features:
        names = feature.column_names
        for group in [[name] for name in names] if feature.behind else [names]:
            met = {id(own): own for name in group if (own := groups.get(name))}
            merged = [name for own in met.values() for name in own]
            merged += [name for name in group if name not in groups]
            groups |= dict.fromkeys(merged, merged)
    distinct = {group[0]: group for group in groups.values()}
    numbers = {name: at for at, own in enumerate(distinct.values()) for name in own}
    behind = [
        np.array([numbers[name] for name in each.column_names])[each.behind or [0]]
        for each in features
    ]
    return Players(list(map(name_of_group, distinct.values())), behind)


class _Mixer:
    """The blends' outputs for mixes of rows and the typical row.

    An input's first layers, as far as they keep the players apart, run once for each row and not
    for each mix. That spares most of the work on a text or an image.
    """

    def __init__(
        self, members: Sequence[Member], typical: Sequence[Typical], players: Players
    ) -> None:
        members = [member._replace(tensors=dict(member.tensors)) for member in members]
        self.typical_inputs = [_typical_input(members, *each) for each in enumerate(typical)]
        self.typical_outputs = PlanInference(members)(self.typical_inputs)
        networks, self._behind = list(by_network(members)), players.behind
        depths = np.array([list(map(_depth_apart, x.inputs, self._behind)) for x in networks])
        depths *= depths.all(axis=0)
        cuts = {x: x.cut_inputs(own) for x, own in zip(networks, depths.tolist(), strict=True)}
        entries = zip(*(own for own, _ in cuts.values()), strict=True)
        self._entries = [
            PlanInference(with_networks(members, dict(zip(networks, own, strict=True)).__getitem__))
            if all(own)
            else None
            for own in entries
        ]
        self._rests = [Inference(cuts[x.network][1], x.tensors) for x in members]
        self._plan, self._typical = Plan(members), self.entered(self.typical_inputs)

    def entered(self, inputs: Sequence[Values]) -> list[Sequence[Array]]:
        """For each member, what each input's first layers give."""
        by_input = (
            [
                steps_of(own[0])
                for own in (entry.member_outputs([x]) if entry else [[x]] * len(self._rests))
            ]
            for entry, x in zip(self._entries, inputs, strict=True)
        )
        return list(zip(*by_input, strict=True))

    def outputs(self, entered: Sequence[Sequence[Array]], kept: Array) -> list[Outputs]:
        masks = [kept[:, own] for own in self._behind]
        members = zip(self._rests, entered, self._typical, strict=True)
        outputs: list[Outputs] = [
            rest(list(map(_mix, rows, typical, masks))) for rest, rows, typical in members
        ]
        return self._plan.blended(outputs, weighted_mean)


def _typical_input(members: Sequence[Member], position: int, typical: Typical) -> Values:
    """An embedding that reads it is given rows for it, in each member's tensors."""
    readers = [
        (tensors, name, tensors[name])
        for _, network, tensors, *_ in (members if typical.indices else ())
        for name in _tables_reading(network, position)
    ]
    tables = {id(table): table for *_, table in readers}  # A shared table stays shared.
    first = max(map(len, tables.values()), default=0)
    grown = {key: _with_mean_rows(table, first, typical) for key, table in tables.items()}
    for tensors, name, table in readers:
        tensors[name] = grown[id(table)]
    return typical.example(members[0].network.inputs[position].input, first)


def _with_mean_rows(table: Array, first: int, typical: Typical) -> Array:
    padding = np.zeros((first - len(table), table.shape[1]))
    return np.concatenate([table, padding, typical.mean_rows(table)], dtype=np.float32)


def _depth_apart(chain: Node, behind: Array) -> int:
    """How many of an input's layers give values that each stem from one player."""
    steps = chain.steps()
    if len(behind) == 1:
        return len(steps)
    return int(bool(steps) and isinstance(steps[0].layer, Embedding | NumericEmbedding))


def _tables_reading(network: Network, position: int) -> list[str]:
    chains = [network.inputs[position], *[network.main] * (len(network.inputs) == 1)]
    nodes = (node for chain in chains for node in chain.walk())
    return [dotted(node.name, "weight") for node in nodes if isinstance(node.layer, Embedding)]


def _mix(rows: Array, typical: Array, kept: Array) -> Array:
    """Each row once for every line of `kept`, which covers its values in equal runs."""
    width = math.prod(rows.shape[1:])
    kept = kept.repeat(width // kept.shape[1], axis=1)
    mixes = np.where(kept, rows.reshape(-1, 1, width), typical.ravel())
    return mixes.reshape(-1, *rows.shape[1:])


def _rows_of(answered: Answered, rows: Array | slice) -> Answered:
    inputs, answers = answered.inputs, answered.answers
    return Answered([select(x, rows) for x in inputs], [select(y, rows) for y in answers])


def _shortened(effects: Array) -> Array:
    """The net computes in float32, so further digits would be noise."""
    return effects.astype(np.float32 if np.abs(effects).max(initial=0) < 1e30 else float, order="C")


class Coalitions(NamedTuple):
    """The first has nobody in it, and the last everybody.

    The Shapley values are `worths @ weights`. They sum to the last worth less the first.
    """

    members: Array  # [coalitions, players] of bool
    weights: Array  # [coalitions, players]


def coalitions_of(players: int) -> Coalitions:
    """Every one for a few players. For more, a sample that is always the same."""
    return _every(players) if players <= MOST_EXACT else _sampled(players)


def _every(players: int) -> Coalitions:
    members = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    others = members.sum(axis=1, keepdims=True) - members
    # The chance that a player comes straight after some given others, in a random order.
    chances = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    return Coalitions(members, np.where(members, 1, -1) * chances[others])


def _sampled(players: int) -> Coalitions:
    """The players join one by one, in random orders, and each is credited with what it adds.

    Every order is also taken in reverse, which is exact where no more than two players interact.
    """
    random, between = np.random.default_rng(0), players - 1
    pairs = max(_COALITIONS // (2 * between), _FEWEST_PAIRS)
    turns = np.array([random.permutation(players) for _ in range(pairs)])
    turns = np.concatenate([turns, between - turns])
    members = np.zeros((len(turns) * between + 2, players), bool)
    weights, everyone = np.zeros(members.shape), np.arange(players)
    for order, turn in enumerate(turns):
        by_size = np.array([0, *range(1 + order * between, 1 + (order + 1) * between), -1])
        members[by_size] = turn < np.arange(players + 1)[:, None]
        weights[by_size[turn + 1], everyone] += 1 / len(turns)
        weights[by_size[turn], everyone] -= 1 / len(turns)
    return Coalitions(members, weights)
