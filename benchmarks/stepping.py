"""netcli's training step, as a function to time."""

import itertools

import numpy as np
from threadpoolctl import threadpool_limits

import netcli
from netcli.system.cluster import SINGLE_PROCESS
from netcli.training.examples import Examples, StoredTargets
from netcli.training.loop import Stepper
from netcli.training.objective import Objective


def netcli_step(spec, inputs, labels, batch_size, cluster=SINGLE_PROCESS):
    """Each call gathers a shuffled batch of encoded `inputs` and trains on it, as `train` does."""
    model = netcli.initialize(spec)
    examples, steps = Examples([inputs], [StoredTargets(labels)]), itertools.count(1)
    objective = Objective(model.heads, examples.every_row())
    stepper = Stepper(
        model.network, model.members[0].tensors, objective, model.spec.training, 0, cluster
    )
    order = np.random.default_rng(0).permutation(len(labels))
    batches = itertools.cycle(
        order[: len(order) // batch_size * batch_size].reshape(-1, batch_size)
    )

    def step():
        return stepper.step(examples, next(batches), 1e-3, next(steps))

    threadpool_limits(1, "blas")  # As `train` does, for all of its steps.
    return step


def classifier(shape, layers, labels):
    decoder = {"type": "class", "labels": list(range(labels))}
    layers = [*layers, labels, "softmax"]
    return {"input": {"shape": shape}, "layers": layers, "output": {"decoder": decoder}}
