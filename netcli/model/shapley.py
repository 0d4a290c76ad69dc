"""Shapley values, as weighted sums of what coalitions of players are worth."""

import math
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array

MOST_EXACT = 8
_COALITIONS = 2**MOST_EXACT
_FEWEST_PAIRS = 4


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
