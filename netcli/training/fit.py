"""A training run, from data to a scored model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netcli import machine
from netcli.arrays import Array, Packed, steps_of
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError
from netcli.model.file import document_of, require_savable
from netcli.model.model import Model
from netcli.model.tensor_files import checksum
from netcli.options import plain
from netcli.progress import Observer
from netcli.spec.sections import Spec
from netcli.training.checkpoint import Checkpoint, Identity
from netcli.training.cluster import Cluster
from netcli.training.dataset import Data, Dataset
from netcli.training.driving import drive
from netcli.training.evaluate import Evaluation, Judge, Trial, baseline, score
from netcli.training.examples import Examples, Rows
from netcli.training.fitting import fit_tensors
from netcli.training.loop import Job
from netcli.training.objective import Objective, default_loss
from netcli.training.prepare import build_model, has_new_head, own_spec, read_data
from netcli.training.record import course_of, headline
from netcli.training.settings import Settings, settle
from netcli.training.split import EVERYBODY
from netcli.training.trunk import past_frozen_trunk

_SCORED_TRAINING_ROWS = 20_000
# Further training is undone if it raises the held-out loss by this factor, plus this amount.
_MUCH_WORSE, _NEGLIGIBLE_LOSS = 1.5, 0.05


class Request(NamedTuple):
    """`overrides` replace keys of the spec's training section, for this run alone."""

    start: Spec | Model
    data: Data
    validation: Data | None = None
    targets: Sequence[str] = ()
    overrides: Mapping[str, Any] = {}
    freeze: Sequence[str] = ()


class Interrupted(KeyboardInterrupt):
    """The observer asked to stop. `model` is the best so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


class Run:
    """Reads and encodes the data when it is made, and trains on `finish`."""

    def __init__(self, request: Request, observer: Observer) -> None:
        self._observer, self._freeze = observer, list(request.freeze)
        start = request.start if isinstance(request.start, Model) else None
        spec = own_spec(request.start, request.targets)
        section = dataclasses.replace(spec.training, **request.overrides)
        if request.validation:
            section.validation = 0.0
        is_new = has_new_head(spec, start)
        reading = read_data(spec, start, request.data, section, observer, has_new_head=is_new)
        self._model = model = build_model(spec, start, reading, None, section.seed)
        section.loss = spec.training.loss = spec.training.loss or default_loss(model)
        network, objective = model.network.frozen(request.freeze), Objective(model)
        if not network.trainable_parameters:
            raise NetcliError(
                "there is nothing to train: the net has no tensor that is not frozen."
            )
        rows = len(reading.split.rows(0, held_out=False))
        settings = settle(section, rows, network)
        _require_memory(network, settings, rows, spec.ensemble)
        examples = reading.dataset.encode(model, reading.usable, objective.check)
        fit_tensors(model, examples, reading.split)
        validation = request.validation and self._encode(request.validation, objective)
        self._job = Job(
            network, model.members, objective, settings, examples, reading.split, validation
        )
        objective.weigh(self._job.training_rows(0))
        self._split_digest = checksum({}, _arrays_of(examples) | {"split": reading.split.holders})
        self.identity = Identity(self._digest(), checksum({}, model.tensors))

    def _encode(self, data: Data, objective: Objective) -> Examples:
        model = self._model
        dataset = Dataset(model.spec, model.layout, data, self._observer, has_target=True)
        return dataset.encode(model, dataset.survey(model.decoder).usable, objective.check)

    def _digest(self) -> str:
        job, document = self._job, document_of(self._model)
        decisive = {key: document[key] for key in ("spec", "state")}
        decisive |= {"settings": plain(job.settings.as_section()), "freeze": self._freeze}
        decisive["rows"] = self._split_digest
        return checksum(decisive, _arrays_of(job.validation) if job.validation else {})

    def finish(self, checkpoint: Checkpoint | None, cluster: Cluster) -> Evaluation:
        """Only rank 0 uses `checkpoint`. The caller removes it, once the model is safe."""
        if checkpoint:
            require_savable(self._model)
        if len(set(cluster.gather(self.identity))) > 1:
            raise NetcliError("the ranks read different data or specs. Give each the same files.")
        job = past_frozen_trunk(self._job, self._observer)
        outcomes, is_finished = drive(job, self.identity, checkpoint, cluster, self._observer)
        members = [start | each.tensors for start, each in zip(job.members, outcomes, strict=True)]
        record = course_of(self._job, outcomes) | self._circumstances()
        record["interrupted"] = not is_finished
        model = dataclasses.replace(
            self._model, members=members, origin="trained", unlearned=[], training=record
        )
        if not is_finished:
            raise Interrupted(model)
        judge, trials = Judge(model, job.objective, job.examples.targets), _trials(job, members)
        scores = score(job.network, job.objective, judge, trials)
        if record["validation_rows"] and self._model.origin == "trained":
            before = score(job.network, job.objective, judge, _trials(job, job.members))
            if scores["loss"] > _MUCH_WORSE * before["loss"] + _NEGLIGIBLE_LOSS:
                record["discarded_loss"] = scores["loss"]
                model.members, scores = self._model.members, before
        record["scores"] = headline(scores)
        record["baseline"] = headline(baseline(judge, job.training_rows(0), trials))
        return Evaluation(model, scores, _trials(self._job, model.members), is_from_training=True)

    def _circumstances(self) -> dict[str, Any]:
        """Held-out rows are known to be new only if every earlier run held out the same ones."""
        earlier = (self._model.training or {}).get("split")
        is_clean = not earlier or (earlier["is_clean"] and earlier["digest"] == self._split_digest)
        split = {"seed": self._job.split.seed, "digest": self._split_digest, "is_clean": is_clean}
        return {"identity": list(self.identity), "freeze": self._freeze, "split": split}


def _arrays_of(examples: Examples) -> dict[str, Array]:
    arrays = {}
    for index, values in enumerate((*examples.inputs, examples.targets)):
        arrays[str(index)] = steps_of(values)
        if isinstance(values, Packed):
            arrays[f"{index} offsets"] = values.offsets
    return arrays


def _trials(job: Job, members: Sequence[Tensors]) -> list[Trial]:
    """No member is scored on a row that it trained on, unless no row was held out."""
    rows = job.validation_rows(0)
    if not len(rows.positions):
        examples, positions = job.training_rows(0)
        stride = -(-len(positions) // _SCORED_TRAINING_ROWS)
        return [Trial(members, Rows(examples, positions[::stride]))]
    if job.validation or job.split.holders[-1] == EVERYBODY:
        return [Trial(members, rows)]
    return [Trial([member], job.validation_rows(at)) for at, member in enumerate(members)]


def _require_memory(network: Network, settings: Settings, rows: int, members: int) -> None:
    # The start, the values, the best values, the gradient and the moments; outputs and gradients.
    copies = 3 + settings.section.optimizer.moments
    batch = 2 * min(settings.batch_size, rows) * network.values_per_example
    values = network.parameters + copies * network.trainable_parameters + batch
    fix = "Make the net or the batch size smaller."
    machine.require_memory(4 * members * values, "training this net", fix)
