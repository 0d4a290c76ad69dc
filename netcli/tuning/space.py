"""The search space: the values that trials may take, and the order in which they are sampled."""

import json
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from netcli.engine.network import Network
from netcli.errors import NetcliError, Place, quoted
from netcli.model.model import Model
from netcli.options import plain
from netcli.pretrained.backbones import with_backbones, without_backbones
from netcli.spec.paths import with_value
from netcli.spec.sections import BASE_CANDIDATE, Search, Spec
from netcli.training.variants import IncompatibleVariantError, require_variable, solve_variant

# One trial's values by name. What it leaves out stays as the spec has it.
Point = dict[str, Any]

_CANDIDATE = "candidate"
_INITIAL_POINTS = 8
_MAX_REPEATS = 1000  # In a row. By then a space of a few choices is exhausted.


class Dimension(NamedTuple):
    """One hyperparameter, with its choices or its range."""

    search: Search
    is_integer_valued: bool = False

    @property
    def extremes(self) -> Sequence[Any]:
        """Every choice, or both ends of the range."""
        return self.search.choose or [self.quantile(0), self.quantile(1)]

    def quantile(self, fraction: float) -> Any:
        """Return the value at this fraction of the range, from 0 to 1, to about three digits."""
        if choices := self.search.choose:
            return choices[min(int(fraction * len(choices)), len(choices) - 1)]
        low, high = self.search.between or (0, 0)
        top = high + self.is_integer_valued
        value = low * (top / low) ** fraction if self.search.log else low + (top - low) * fraction
        if self.is_integer_valued:
            return min(max(math.floor(value), math.ceil(low)), math.floor(high))
        digits = 2 - math.floor(math.log10(min(top - low, abs(value) or 1)))
        return min(max(round(value, digits), low), high)


class Space(NamedTuple):
    """The hyperparameters of a search, and the function that makes a spec of a point."""

    dimensions: Mapping[str, Dimension]
    initial_points: Sequence[Point]  # They complement each other, and come before random ones.
    spec_at: Callable[[Point], Spec]

    @property
    def extremes(self) -> list[Point]:
        """The points that each set one hyperparameter to one of its extremes."""
        dimensions = self.dimensions.items()
        return [{name: value} for name, dimension in dimensions for value in dimension.extremes]

    def points(self, seed: int, phase: float = 0) -> Iterator[Point]:
        """Yield the spec as it is, the initial points, and then random ones, without duplicates.

        Another `phase`, from 0 to 1, starts further into the initial points, and draws others.
        """
        yield {}
        first = int(phase * len(self.initial_points))
        random, seen, repeats = np.random.default_rng([seed, first]), set[str](), 0
        drawn = (
            {k: x.quantile(random.random()) for k, x in self.dimensions.items()} for _ in count()
        )
        for point in chain(self.initial_points[first:], self.initial_points[:first], drawn):
            repeats = repeats + 1 if (key := json.dumps(point)) in seen else 0
            seen.add(key)
            if repeats > _MAX_REPEATS:
                return
            if not repeats and self.changes_spec(point):
                yield point

    def changes_spec(self, point: Point) -> bool:
        """Tell whether a point gives another spec than the original."""
        with suppress(NetcliError):  # Its trial will say what is wrong.
            return bool(plain(self.spec_at(point)) != plain(self.spec_at({})))
        return True


class Spaces(NamedTuple):
    """A space for each of a spec's candidates, by its name. The first is the base's.

    A point of any other has the candidate's name under the key `candidate`.
    """

    by_name: Mapping[str, Space]

    def spec_at(self, point: Point) -> Spec:
        values = dict(point)
        return self.by_name[values.pop(_CANDIDATE, BASE_CANDIDATE)].spec_at(values)

    def points(self, seed: int) -> Iterator[Point]:
        """Yield each candidate as it is, and then a variation of each in turn."""
        streams = deque(
            (name, space.points(seed, turn / len(self.by_name)))
            for turn, (name, space) in enumerate(self.by_name.items())
        )
        while streams:
            name, points = stream = streams.popleft()
            if (point := next(points, None)) is not None:
                yield point if name == BASE_CANDIDATE else {_CANDIDATE: name} | point
                streams.append(stream)


def written_space(spec: Spec, pinned: Collection[str]) -> Space:
    """Make the space of the spec's `search` section, without the paths `pinned` for this run."""
    searches = {path: search for path, search in (spec.search or {}).items() if path not in pinned}

    def spec_at(point: Point) -> Spec:
        changed = without_backbones(spec)  # So that positions count as they do in its file.
        # A layer or a section is set before any of its options.
        for path in sorted(point, key=lambda path: (path.count("."), not path.endswith(".type"))):
            changed = with_value(changed, path, point[path], _place_of(searches[path]))
        return with_backbones(changed)

    dimensions = {}
    for path, search in searches.items():
        require_variable(spec, path, _place_of(search), "searched")
        dimensions[path] = Dimension(search, _takes_integers(spec, path, search))
    # A Latin hypercube: each dimension has one point in each eighth of its range.
    random, points = np.random.default_rng(0), [Point() for _ in range(_INITIAL_POINTS)]
    for path, dimension in dimensions.items():
        for point, rank in zip(points, random.permutation(len(points)).tolist(), strict=True):
            point[path] = dimension.quantile((rank + 0.5) / len(points))
    space = Space(dimensions, points, spec_at)
    for point in space.extremes:
        spec_at(point)
    return space


def extreme_networks(model: Model, space: Space) -> list[Network]:
    """Solve networks that between them differ from the model's wherever a trial may."""
    networks = []
    for point in space.extremes:
        (path,), spec = point, space.spec_at(point)
        try:
            networks.append(solve_variant(model, spec).network)
        except IncompatibleVariantError as error:
            place = space.dimensions[path].search.place()
            message = f"{quoted(path)} cannot be searched so: {error.message}"
            raise NetcliError(message, place) from error
        except NetcliError:
            pass  # It may be valid beside another value.
    return networks


def _place_of(search: Search) -> Place:
    return search.place() or Place("search")


def _takes_integers(spec: Spec, path: str, search: Search) -> bool:
    """Tell whether an option refuses fractions. Its range cannot: [0, 1] may be for a rate."""
    if not search.between:
        return False
    low, high = search.between
    try:
        with_value(without_backbones(spec), path, low + min(high - low, 1) / math.pi)
    except NetcliError:
        return low.is_integer() and high.is_integer()
    return False
