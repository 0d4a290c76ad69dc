"""What all trials share, and how one trial's run is made from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netcli.arrays import Values, as_written
from netcli.engine.backbone import Backbone
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors, arranged, initial_tensors
from netcli.errors import NetcliError, quoted
from netcli.layers.attention import Positions
from netcli.layers.embedding import input_embeddings
from netcli.model.build import Solution, solve
from netcli.model.members import Member, ensemble_of, sharing_frozen, with_networks
from netcli.model.model import Model
from netcli.model.plan import shared_backbone
from netcli.model.record import TrainingRecord
from netcli.options import plain
from netcli.spec.sections import Spec
from netcli.training.backbone import past_backbone
from netcli.training.initialize import with_fitted_tensors
from netcli.training.prepare import Prepared, settings_for
from netcli.training.scoring import Trained
from netcli.tuning.space import TRAINING_KEYS, Space


class TrainedNet(NamedTuple):
    """A trial as a part of a blend."""

    spec: Spec
    members: Sequence[Tensors]  # Without the backbone's.
    weight: float


class Basis(NamedTuple):
    """A run past a frozen backbone, which has so many layers of each input."""

    shortened: Prepared
    depths: Sequence[int]

    def outline(self, spec: Spec) -> Prepared:
        """The same run for a variant of its spec, as yet with no tensors."""
        return self._outline(solved_like(self.shortened.model, spec))

    def _outline(self, solution: Solution) -> Prepared:
        shared, spec = self.shortened, solution.spec
        freeze, rows = shared.settings.freeze, len(shared.training_rows(0).positions)
        network = solution.network.frozen(freeze)
        depths = _frozen_depths(shared.model, [network], freeze)
        if any(own < needed for own, needed in zip(depths, self.depths, strict=True)):
            raise NetcliError("these values change the frozen layers that all trials share.")
        changes = {key: getattr(spec.training, key) for key in TRAINING_KEYS}
        section = shared.settings.section.replace(**changes)
        return shared._replace(
            model=replace(shared.model, members=ensemble_of(spec, solution.network)),
            network=self._rest(network),
            settings=settings_for(spec, section, freeze, rows, network),
        )

    def started(self, spec: Spec) -> Prepared:
        """As `outline`, with the tensors that `train` would start the same spec from."""
        base = self.shortened.model
        run = self._outline(solution := solved_like(base, spec))
        network, seed = self._rest(solution.network), run.settings.section.seed
        given = _learned_before(base, network) | solution.literals
        members = [initial_tensors(network, seed, at, given) for at in range(spec.ensemble)]
        unlearned = [name for name in network.slots if name not in given]
        model = replace(
            run.model, members=ensemble_of(run.model.spec, network, members), unlearned=unlearned
        )
        return run._replace(model=with_fitted_tensors(model, run.examples, run.split))

    def blended(
        self, prepared: Prepared, nets: Sequence[TrainedNet], record: TrainingRecord
    ) -> Trained:
        """The model that these make. `prepared` is the run before its backbone."""
        runs, members = [self.outline(each.spec) for each in nets], list[Member]()
        for run, (_, own, weight) in zip(runs, nets, strict=True):
            network, base = run.model.network, prepared.model.members[0].tensors
            tensors = (_completed(x, base, network) for x in own)
            members += sharing_frozen(ensemble_of(run.model.spec, network, tensors, weight))
        model = replace(
            runs[0].model,
            members=members,
            origin="trained",
            unlearned=[],
            training=record,
        )
        return Trained(model, prepared, runs[0], with_networks(model.members, self._rest))

    def _rest(self, network: Network) -> Network:
        return Backbone(network, self.depths).rest_of(network)


def basis_of(prepared: Prepared, networks: Iterable[Network], known: dict[str, Values]) -> Basis:
    """With the frozen layers computed that these variants of the net leave as they are."""
    freeze = prepared.settings.freeze
    depths = _frozen_depths(prepared.model, networks, freeze)
    shortened = past_backbone(prepared, Backbone(prepared.network, depths), known)
    depths = [0] * len(depths) if shortened is prepared else depths
    return Basis(shortened._replace(prepare_refit=None), depths)  # A worker may get it as a pickle.


def solved_like(model: Model, spec: Spec) -> Solution:
    """A variant of the spec that made `model`, which reads and answers as that does."""
    pairs = zip(spec.outputs, model.heads, strict=True)
    outputs = [output.replace(shape=as_written(head.sizes)) for output, head in pairs]
    sized = spec.with_parts(spec.inputs, outputs).replace(search=None)
    solution = solve(sized, model.signature, is_resolved=True)
    theirs = _bearing_on_data(model.spec)
    for what, own in _bearing_on_data(solution.spec).items():
        if own != theirs[what]:
            raise _SharedPartError(f"all trials must have the same {what}.")
    return solution


def is_valid(model: Model, spec: Spec) -> bool:
    try:
        solved_like(model, spec)
    except NetcliError:
        return False
    return True


def extreme_networks(model: Model, space: Space) -> list[Network]:
    """Nets that between them differ from the model's wherever a trial may."""
    networks = []
    for point in space.extremes:
        (path,), spec = point, space.spec_at(point)
        try:
            networks.append(solved_like(model, spec).network)
        except _SharedPartError as error:
            place = space.dimensions[path].search.place()
            raise NetcliError(f"{quoted(path)} cannot be searched so: {error}", place) from error
        except NetcliError:
            pass  # It may be valid beside another value.
    return networks


class _SharedPartError(NetcliError):
    """A variant differs in something that the data was prepared for."""


def _bearing_on_data(spec: Spec) -> Mapping[str, Any]:
    lasts = map(spec.last_layer, range(len(spec.outputs)))
    routes = map(spec.route_of, range(len(spec.inputs)))
    return {
        "type of last layer": [(x and x.type, getattr(x, "axis", None)) for x in lasts],
        "count of each embedding": [{x.count for x in input_embeddings(route)} for route in routes],
        "length of positions": {x.length for x in spec.every_layer() if isinstance(x, Positions)},
    }


def _learned_before(base: Model, network: Network) -> Tensors:
    """Pretrained tensors, and weights fitted to the data in a layer that has stayed the same."""
    names = base.published_names()
    for name, slot in base.network.slots.items():
        if slot.is_drawn and name not in (*base.unlearned, *names) and name in network.slots:
            old, new = slot.node, network.slots[name].node
            if (old.input, plain(old.layer)) == (new.input, plain(new.layer)):
                names.add(name)
    return {name: base.members[0].tensors[name] for name in names}


def _frozen_depths(model: Model, others: Iterable[Network], freeze: Sequence[str]) -> list[int]:
    members = with_networks(model.members, lambda network: network.frozen(freeze))
    members += [members[0]._replace(network=network) for network in others]
    return list(shared_backbone(members, frozen=True, inputs_only=True).depths)


def _completed(own: Tensors, base: Tensors, network: Network) -> Tensors:
    """Add the backbone's tensors, and restore the memory layouts, which a checkpoint loses."""
    return {
        name: arranged(own[name], slot.tensor) if name in own else base[name]
        for name, slot in network.slots.items()
    }
