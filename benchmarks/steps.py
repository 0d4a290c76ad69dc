"""One training step: float32, Adam, relu, cross-entropy, on every core."""

import itertools
import warnings

import numpy as np
from threadpoolctl import ThreadpoolController

from benchmarks import fashion
from benchmarks.dense import NETS, module_of, name_of, random_data, spec_of
from benchmarks.stepping import netcli_step
from benchmarks.timing import against, duration, interleaved, print_table
from netcli.system import machine

ROWS = 8192
LIBRARIES = ThreadpoolController()


def all_blas_threads():
    return LIBRARIES.limit(limits=machine.cores(), user_api="blas")


def pytorch_step(sizes, inputs, labels, batch_size):
    import torch

    module = module_of(sizes)
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    inputs, labels = torch.from_numpy(inputs), torch.from_numpy(labels)
    batches = itertools.cycle(torch.randperm(len(labels)).split(batch_size))

    def step():
        rows = next(batches)
        optimizer.zero_grad()
        logits = module(inputs.index_select(0, rows))
        torch.nn.functional.cross_entropy(logits, labels.index_select(0, rows)).backward()
        optimizer.step()

    return step


def jax_step(sizes, inputs, labels, batch_size):
    import jax
    import optax

    random, optimizer = np.random.default_rng(0), optax.adam(1e-3)
    layers = [
        (np.float32(random.normal(0, pair[0] ** -0.5, pair)), np.zeros(pair[1], np.float32))
        for pair in itertools.pairwise(sizes)
    ]

    def loss(layers, x, y):
        for weight, bias in layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def update(layers, moments, inputs, labels, rows):
        steps, moments = optimizer.update(
            jax.grad(loss)(layers, inputs[rows], labels[rows]), moments
        )
        return optax.apply_updates(layers, steps), moments

    update, state = jax.jit(update, donate_argnums=(0, 1)), [layers, optimizer.init(layers)]
    data = jax.device_put((inputs, labels))
    batches = itertools.cycle(
        jax.device_put(list(random.permutation(ROWS).reshape(-1, batch_size)))
    )

    def step():
        state[:] = update(*state, *data, next(batches))
        state[0][0][1].block_until_ready()

    return step


def scikit_learn_epoch(sizes, inputs, labels, batch_size):
    """It has no single step, so a pass is timed, and divided by its steps."""
    from sklearn.neural_network import MLPClassifier

    net = MLPClassifier(sizes[1:-1], alpha=0, batch_size=batch_size)

    def epoch():
        with all_blas_threads(), warnings.catch_warnings(action="ignore"):
            net.partial_fit(inputs, labels, classes=range(sizes[-1]))

    return epoch


def bare_products(sizes, batch_size):
    """The step's matrix products and nothing else, on BLAS's own threads. Times 16 steps."""
    products = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        x, weight, y = (
            np.ones(shape, np.float32)
            for shape in ((batch_size, inputs), (inputs, outputs), (batch_size, outputs))
        )
        products += [(x, weight, y.copy()), (x.T, y, weight.copy())]
        products += [(y, weight.T, x.copy())] * (depth > 0)

    def steps():
        with all_blas_threads():
            for product in products * 16:
                np.matmul(*product)

    return steps


def race(sizes, batch_size):
    inputs, labels = random_data(sizes, ROWS)
    times = interleaved(
        {
            "netcli": netcli_step(spec_of(sizes), inputs, labels, batch_size),
            "PyTorch": pytorch_step(sizes, inputs, labels, batch_size),
            "JAX": jax_step(sizes, inputs, labels, batch_size),
            "scikit-learn": scikit_learn_epoch(sizes, inputs, labels, batch_size),
            "products": bare_products(sizes, batch_size),
        }
    )
    times["scikit-learn"] /= ROWS / batch_size
    times["products"] /= 16
    peers = [against(times, peer) for peer in ("PyTorch", "JAX", "scikit-learn")]
    limit = f"{duration(times['products'])} (step {times['netcli'] / times['products'] - 1:+.0%})"
    return name_of(sizes), batch_size, duration(times["netcli"]), *peers, limit


def early_and_late():
    """On real data, units die and edge pixels stay 0, so moments decay towards denormal numbers."""
    data, sizes = fashion.load(), (784, 128, 10)
    inputs = data["train_x"].reshape(-1, 784) / np.float32(255)
    early, late = (
        netcli_step(spec_of(sizes), inputs, np.int64(data["train_y"]), 128) for _ in "el"
    )
    for _ in range(30 * len(inputs) // 128):
        late()
    times = interleaved({"early": early, "late": late}, seconds=0.02)
    return name_of(sizes), duration(times["early"]), duration(times["late"])


def main():
    header = ["Training step", "Batch", "netcli", "PyTorch", "JAX", "scikit-learn", "Bare products"]
    print_table(header, (race(*net) for net in NETS))
    print_table(["Fashion-MNIST step", "First epoch", "After 30 epochs"], [early_and_late()])


if __name__ == "__main__":
    main()
