from tests.layers.cases.parts import (
    SEQUENCE,
    Case,
    batch_norm,
    dense,
    functional,
    layer,
    layer_norm,
)


def largest(torch, x, t):
    return x.amax(1) if x.shape[1] else x.sum(1)


def doubled_twice(torch, x, t):
    for copy in range(2):
        x = torch.cat([x, x + dense(x, t, f"0.{copy}.0.1.0")], 1)
    return x


# fmt: off
CASES = {
    "linear": Case([4], [3], lambda torch, x, t: dense(x, t)),
    "linear flattens": Case([4], [2, 3], lambda torch, x, t: dense(x.flatten(1), t)),
    "linear to array": Case([layer("linear", size=[2, 2])], [3], lambda torch, x, t: dense(x, t).reshape(-1, 2, 2)),
    "linear to scalar": Case([layer("linear", size=[])], [3], lambda torch, x, t: dense(x, t)[:, 0]),
    "linear from scalar": Case([2], [], lambda torch, x, t: dense(x[:, None], t)),
    "linear without bias": Case([layer("linear", size=2, bias=False)], [3], lambda torch, x, t: dense(x, t)),
    "linear on last axis": Case([layer("linear", size=4, last_axis=True)], [2, 3], lambda torch, x, t: dense(x, t)),
    "linear on sequence": Case([layer("linear", size=4, last_axis=True)], SEQUENCE, lambda torch, x, t: dense(x, t)),
    "relu": Case(["relu"], [2, 3], functional("relu")),
    "sigmoid": Case(["sigmoid"], [5], functional("sigmoid")),
    "tanh": Case(["tanh"], SEQUENCE, functional("tanh")),
    "softplus": Case([5, "softplus"], [5], lambda torch, x, t: torch.nn.functional.softplus(dense(x, t))),
    "silu": Case(["silu"], [5], functional("silu")),
    "gelu": Case(["gelu"], [5], functional("gelu")),
    "tanh gelu": Case([layer("gelu", approximate="tanh")], [5], lambda torch, x, t: torch.nn.functional.gelu(x, approximate="tanh")),
    "scale of each feature": Case([layer("scale", last_axis=True)], [4, 3], lambda torch, x, t: x * t["0.weight"]),
    "elu": Case([layer("elu", alpha=0.7)], [5], functional("elu", 0.7)),
    "leaky_relu": Case([layer("leaky_relu", slope=0.2)], [5], functional("leaky_relu", 0.2)),
    "activations in place": Case(
        [4, "silu", 4, "elu", 4, "leaky_relu", 4, "tanh", "relu"], [3],
        lambda torch, x, t: dense((f := torch.nn.functional).leaky_relu(dense(f.elu(dense(f.silu(dense(x, t)), t, "2")), t, "4")), t, "6").tanh().relu(),
    ),
    "softmax": Case(["softmax"], [4], functional("softmax", -1)),
    "softmax on first axis": Case([layer("softmax", axis=0)], [3, 2, 2], functional("softmax", 1)),
    "softmax on varying axis": Case([layer("softmax", axis=0)], SEQUENCE, functional("softmax", 1)),
    "softmax on varying vector": Case(["softmax"], ["varying"], functional("softmax", 1)),
    "softmax within steps": Case(["softmax"], SEQUENCE, functional("softmax", -1)),
    "embedding": Case([layer("embedding", count=4, size=3)], [2, 3], lambda torch, x, t: t["0.weight"][x], indices=4),
    "embedding of scalar": Case([layer("embedding", count=3, size=2)], [], lambda torch, x, t: t["0.weight"][x], indices=3),
    "sparse embedding": Case([layer("embedding", count=9, size=2, sparse=True)], ["varying"], lambda torch, x, t: t["0.weight"][x], indices=9),
    "flatten": Case(["flatten"], [2, 3], lambda torch, x, t: x.flatten(1)),
    "reshape": Case([layer("reshape", shape=[3, 2])], [6], lambda torch, x, t: x.reshape(-1, 3, 2)),
    "reshape steps": Case([layer("reshape", shape=["varying", 3, 1])], SEQUENCE, lambda torch, x, t: x[..., None]),
    "sum": Case([layer("sum", axis=1)], [2, 3], lambda torch, x, t: x.sum(2)),
    "sum of sequence": Case(["sum"], SEQUENCE, lambda torch, x, t: x.sum(1)),
    "mean": Case(["mean"], [4], lambda torch, x, t: x.mean(1)),
    "mean of sequence": Case(["mean"], SEQUENCE, lambda torch, x, t: x.sum(1) / max(x.shape[1], 1)),
    "mean within steps": Case([layer("mean", axis=-1)], SEQUENCE, lambda torch, x, t: x.mean(2)),
    "max": Case(["max"], [3, 2], largest),
    "max of sequence": Case(["max"], SEQUENCE, largest),
    "dropout": Case([4, layer("dropout", rate=0.3)], [3], lambda torch, x, t: dense(x, t), random=True),
    "batch_norm": Case(["batch_norm"], [3], batch_norm, coupled=True),
    "batch_norm of steps": Case(["batch_norm"], [4, 3], lambda torch, x, t: batch_norm(torch, x.mT, t).mT, coupled=True),
    "batch_norm of sequence": Case(["batch_norm"], SEQUENCE, batch_norm, coupled=True),
    "batch_norm of image": Case(["batch_norm", "relu"], [2, 3, 4], lambda torch, x, t: batch_norm(torch, x, t).relu(), coupled=True),
    "layer_norm": Case(["layer_norm"], [2, 4], layer_norm),
    "layer_norm of sequence": Case(["layer_norm"], SEQUENCE, layer_norm),
    "normalize": Case([4, "normalize"], [3], lambda torch, x, t: torch.nn.functional.normalize(dense(x, t))),
    "normalize channels": Case([layer("normalize", axis=0, eps=1.5)], [3, 2, 2], functional("normalize", 2, 1, 1.5)),
    "normalize steps": Case(["normalize"], SEQUENCE, functional("normalize", 2, -1)),
    "normalize on varying axis": Case([layer("normalize", axis=0)], SEQUENCE, functional("normalize", 2, 1)),
    "repeat": Case([layer("chain", name="stack", repeat=2, layers=[layer("linear", name="fc", size=4), "tanh"])], [3], lambda torch, x, t: dense(dense(x, t, "stack.0.fc").tanh(), t, "stack.1.fc").tanh()),
    "repeats that differ": Case([layer("chain", repeat=2, layers=[layer("parallel", branches=[[], layer("residual", layers=["linear"])])])], [2], doubled_twice),
    "chain": Case([layer("chain", name="inner", layers=[4, "tanh"]), 2], [3], lambda torch, x, t: dense(dense(x, t, "inner.0").tanh(), t, "1")),
}
# fmt: on
