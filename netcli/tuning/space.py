"""The values that trials may take, and the order in which they are tried."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from netcli.engine.network import Network
from netcli.errors import NetcliError, Place, listed, quoted
from netcli.model.model import Model
from netcli.options import plain
from netcli.pretrained.backbones import with_backbones, without_backbones
from netcli.spec.paths import with_value
from netcli.spec.sections import Search, Spec
from netcli.training.variants import TRIAL_SETTINGS, IncompatibleVariantError, solve_variant

# One trial's values by name. What it leaves out stays as the spec has it.
Point = dict[str, Any]

_SPREAD_POINTS = 8
_MOST_REPEATS = 1000  # In a row. By then a space of a few choices has been tried out.


class Dimension(NamedTuple):
    search: Search
    is_whole: bool = False

    @property
    def extremes(self) -> Sequence[Any]:
        return self.search.choose or [self.at(0), self.at(1)]

    def at(self, share: float) -> Any:
        """The value so far through it, from 0 to 1."""
        if choices := self.search.choose:
            return choices[min(int(share * len(choices)), len(choices) - 1)]
        low, high = self.search.between or (0, 0)
        top = high + self.is_whole
        value = low * (top / low) ** share if self.search.log else low + (top - low) * share
        if self.is_whole:
            return min(max(math.floor(value), math.ceil(low)), math.floor(high))
        digits = 2 - math.floor(math.log10(min(top - low, abs(value) or 1)))
        return min(max(round(value, digits), low), high)


class Space(NamedTuple):
    dimensions: Mapping[str, Dimension]
    first: Sequence[Point]  # They complement each other, and come before any random ones.
    spec_at: Callable[[Point], Spec]

    @property
    def extremes(self) -> list[Point]:
        return [{name: x} for name, each in self.dimensions.items() for x in each.extremes]

    def points(self, seed: int) -> Iterator[Point]:
        """The spec as it stands, the `first`, and then random ones. None comes twice."""
        yield {}
        random, seen, repeats = np.random.default_rng(seed), set[str](), 0
        drawn = ({k: x.at(random.random()) for k, x in self.dimensions.items()} for _ in count())
        for point in chain(self.first, drawn):
            repeats = repeats + 1 if (key := json.dumps(point)) in seen else 0
            seen.add(key)
            if repeats > _MOST_REPEATS:
                return
            if not repeats and self.changes_spec(point):
                yield point

    def changes_spec(self, point: Point) -> bool:
        with suppress(NetcliError):  # Its trial will say what is wrong.
            return bool(plain(self.spec_at(point)) != plain(self.spec_at({})))
        return True


def written_space(spec: Spec, pinned: Collection[str]) -> Space:
    """That of the spec's `search`, less the paths that are `pinned` for this run."""
    searches = {path: each for path, each in (spec.search or {}).items() if path not in pinned}

    def spec_at(point: Point) -> Spec:
        changed = without_backbones(spec)  # So that positions count as they do in its file.
        # A part is set after its whole.
        for path in sorted(point, key=lambda path: (path.count("."), not path.endswith(".type"))):
            changed = with_value(changed, path, point[path], _place_of(searches[path]))
        return with_backbones(changed)

    dimensions = {}
    for path, search in searches.items():
        _require_searchable(spec, path, _place_of(search))
        dimensions[path] = Dimension(search, _takes_whole_numbers(spec, path, search))
    # A Latin hypercube: each dimension has one point in each eighth of its range.
    random, points = np.random.default_rng(0), [Point() for _ in range(_SPREAD_POINTS)]
    for path, dimension in dimensions.items():
        for point, rank in zip(points, random.permutation(len(points)).tolist(), strict=True):
            point[path] = dimension.at((rank + 0.5) / len(points))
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
            raise NetcliError(f"{quoted(path)} cannot be searched so: {error}", place) from error
        except NetcliError:
            pass  # It may be valid beside another value.
    return networks


def _place_of(search: Search) -> Place:
    return search.place() or Place("search")


def _takes_whole_numbers(spec: Spec, path: str, search: Search) -> bool:
    """It is the option that decides, since [0, 1] may well be meant for a rate."""
    if not search.between:
        return False
    low, high = search.between
    try:
        with_value(without_backbones(spec), path, low + min(high - low, 1) / math.pi)
    except NetcliError:
        return low.is_integer() and high.is_integer()
    return False


def _require_searchable(spec: Spec, path: str, place: Place) -> None:
    section, *steps = path.split(".")
    if section in ("input", "output"):
        options = (spec.inputs if section == "input" else spec.outputs)[0].options()
        key = next((step for step in steps if step in options), None)
        # With no key, the path goes from one input or output straight to one of its layers.
        is_free = key == "layers" if key else len(steps) > 1
        is_free |= steps[-2:] == ["pretrained", "lr_multiplier"]
    elif section == "training":
        is_free = any(key in TRIAL_SETTINGS for key in steps[:1])
    else:
        is_free = section == "layers" or section not in spec.options()  # Then it is misspelt.
    if not is_free:
        raise NetcliError(
            f"{quoted(path)} cannot be searched, since all trials share the encoded rows, their "
            "split and the loss that compares them. Search layers, or these keys of training: "
            f"{listed(TRIAL_SETTINGS)}. To compare other values, use netcli train --set.",
            place,
        )
