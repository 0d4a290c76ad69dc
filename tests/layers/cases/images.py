from tests.layers.cases.parts import SEQUENCE, Case, batch_norm, dense, functional, layer

IMAGE = [4, 6, 5]


def conv(channels, kernel, **options):
    return layer("conv", channels=channels, kernel=kernel, **options)


def per_step(size):
    return layer("linear", size=size, last_axis=True)


def conv2d(torch, x, t, name="0", **options):
    return torch.nn.functional.conv2d(x, t[f"{name}.weight"], t.get(f"{name}.bias"), **options)


def conv1d(torch, x, t, name="0", shortest=1, **options):
    """PyTorch has steps last, and refuses a sequence that gives none."""
    weight = t[f"{name}.weight"]
    if x.shape[1] < shortest:
        return x.new_zeros(len(x), 0, len(weight))
    return torch.nn.functional.conv1d(x.mT, weight, t.get(f"{name}.bias"), **options).mT


def on_image(channels, kernel, shape=IMAGE, bias=True, **options):
    layers = [conv(channels, kernel, bias=bias, **options)]
    return Case(layers, shape, lambda torch, x, t: conv2d(torch, x, t, **options))


def on_steps(channels, kernel, shape, shortest=1, **options):
    layers = [conv(channels, kernel, **options)]
    return Case(layers, shape, lambda torch, x, t: conv1d(torch, x, t, "0", shortest, **options))


def pool(kind, shape, kernel, shortest=1, **options):
    def reference(torch, x, t):
        function = getattr(torch.nn.functional, f"{kind}{len(shape) - 1}d")
        if len(shape) == 3:
            return function(x, kernel, **options)
        return x[:, :0] if x.shape[1] < shortest else function(x.mT, kernel, **options).mT

    return Case([layer(kind, kernel=kernel, **options)], shape, reference)


def largest_step(torch, x, t):
    return x.max(1).values if x.shape[1] else x.sum(1)


def block(torch, x, t):
    body = conv2d(torch, conv2d(torch, x, t, "0.0", stride=2, padding=1).relu(), t, "0.2")
    shortcut = batch_norm(torch, conv2d(torch, x, t, "0.down.0", stride=2), t, "0.down.1")
    return (body + shortcut).relu()


def nested(torch, x, t):
    inner = dense(x, t, "0.0.0.0").tanh() + x
    return x + dense(torch.cat([inner, dense(x, t, "0.0.side")], 1), t, "0.1")


def text_filters(torch, x, t):
    pairs, triples = conv1d(torch, x, t, "0.0.0", 2), conv1d(torch, x, t, "0.1.0", 3)
    return torch.cat([largest_step(torch, pairs, t), largest_step(torch, triples, t)], 1)


def spatially(function):
    """PyTorch has steps last, and refuses an empty sequence."""

    def reference(torch, x, t):
        if x.ndim == 4:
            return function(torch.nn.functional, x, t)
        if x.shape[1]:
            return function(torch.nn.functional, x.mT, t).mT
        return function(torch.nn.functional, x.new_ones(1, x.shape[2], 5), t).mT[:, :0]

    return reference


def transposed(channels, kernel, shape=IMAGE, bias=True, **options):
    name = f"conv_transpose{len(shape) - 1}d"
    return Case(
        [layer("conv_transpose", channels=channels, kernel=kernel, bias=bias, **options)],
        shape,
        spatially(lambda f, x, t: getattr(f, name)(x, t["0.weight"], t.get("0.bias"), **options)),
    )


def upsample(shape, scale, mode):
    theirs = mode if len(shape) == 3 else mode.replace("bilinear", "linear")
    reference = spatially(lambda f, x, t: f.interpolate(x, scale_factor=scale, mode=theirs))
    return Case([layer("upsample", scale=scale, mode=mode)], shape, reference)


def pad(shape, theirs, **options):
    mode = options.get("mode", "constant")
    return Case([layer("pad", **options)], shape, spatially(lambda f, x, t: f.pad(x, theirs, mode)))


def group_norm(shape, groups):
    def reference(f, x, t):
        return f.group_norm(x, groups, t["0.weight"], t["0.bias"])

    whole = spatially(reference) if shape[1:] else lambda torch, x, t: reference(torch, x, t)
    return Case([layer("group_norm", groups=groups)], shape, whole)


def enlarged_twice(torch, x, t):
    first = torch.conv_transpose2d(x, t["0.weight"], t["0.bias"], 2).relu()
    return torch.conv_transpose2d(first, t["2.weight"], t["2.bias"], 1, 1)


# fmt: off
CASES = {
    "conv": on_image(3, 3),
    "conv padded": on_image(3, 3, padding=1, bias=False),
    "conv of pairs": on_image(2, [3, 2], stride=[2, 1], padding=[0, 2], dilation=[1, 2]),
    "conv same with even kernel": on_image(2, [2, 4], padding="same"),
    "conv skipping pixels": on_image(2, 1, stride=3),
    "conv padded past its kernel": on_image(2, 1, padding=2),
    "conv in groups": on_image(6, 2, groups=2, stride=2),
    "conv depthwise": on_image(8, 3, groups=4, padding=1),
    "conv of one channel": on_image(1, 3, [1, 4, 5], padding=1),
    "conv of steps": on_steps(2, 3, [7, 3], stride=2, padding=1),
    "conv of steps in groups": on_steps(4, 2, [5, 4], groups=2, dilation=3, padding="same"),
    "conv of sequence": on_steps(2, 3, SEQUENCE, shortest=3),
    "conv of sequence same": on_steps(2, 2, SEQUENCE, padding="same", dilation=3),
    "conv of sequence strided": on_steps(3, 2, SEQUENCE, stride=2, padding=1, groups=3),
    "conv_transpose": transposed(3, 2, stride=2),
    "conv_transpose of pairs": transposed(2, [3, 2], stride=[2, 3], padding=[1, 0], output_padding=[1, 2], dilation=[1, 2], bias=False),
    "conv_transpose in groups": transposed(6, 3, groups=2, padding=1),
    "conv_transpose of steps": transposed(1, 4, [5, 3], stride=2, padding=1),
    "conv_transpose of sequence": transposed(2, 3, SEQUENCE, stride=2, padding=1, output_padding=1),
    "conv_transpose of sequence with gaps": transposed(3, 1, SEQUENCE, stride=3, groups=3),
    "conv_transpose twice": Case([layer("conv_transpose", channels=2, kernel=2, stride=2), "relu", layer("conv_transpose", channels=2, kernel=3, padding=1)], [1, 2, 3], enlarged_twice),
    "upsample": upsample(IMAGE, 2, "nearest"),
    "upsample bilinear": upsample(IMAGE, [2, 3], "bilinear"),
    "upsample one row": upsample([2, 1, 3], [4, 1], "bilinear"),
    "upsample steps": upsample([4, 3], 2, "bilinear"),
    "upsample sequence": upsample(SEQUENCE, 3, "nearest"),
    "upsample sequence linearly": upsample(SEQUENCE, 4, "bilinear"),
    "pad": pad(IMAGE, (2, 2, 1, 1), padding=[1, 2]),
    "pad by reflection": pad(IMAGE, (4, 2, 1, 2), padding=2, before=[1, 4], mode="reflect"),
    "pad steps with the edge": pad([2, 3], (0, 3), after=3, mode="replicate"),
    "pad sequence": pad(SEQUENCE, (2, 1), before=2, after=1),
    "group_norm": group_norm(IMAGE, 2),
    "group_norm of vector": group_norm([6], 2),
    "group_norm of steps": group_norm([3, 4], 4),
    "group_norm of sequence": group_norm(["varying", 6], 2),
    "augment": Case([layer("augment", flip="both", crop=2, color=0.4)], IMAGE, lambda torch, x, t: x, random=True),
    "max_pool": pool("max_pool", IMAGE, 2),
    "max_pool overlapping": pool("max_pool", IMAGE, [3, 2], stride=[2, 1], padding=1),
    "max_pool of steps": pool("max_pool", [7, 2], 3, stride=2),
    "max_pool of sequence": pool("max_pool", SEQUENCE, 2, padding=1),
    "avg_pool": pool("avg_pool", IMAGE, 2),
    "avg_pool overlapping": pool("avg_pool", IMAGE, 3, stride=2, padding=1),
    "avg_pool of sequence": pool("avg_pool", SEQUENCE, 2, shortest=2, stride=1),
    "global_avg_pool": Case(["global_avg_pool"], IMAGE, lambda torch, x, t: x.mean((2, 3))),
    "global_avg_pool of sequence": Case(["global_avg_pool"], SEQUENCE, lambda torch, x, t: x.sum(1) / max(x.shape[1], 1)),
    "global_max_pool": Case(["global_max_pool"], IMAGE, lambda torch, x, t: functional("adaptive_max_pool2d", 1)(torch, x, t).flatten(1)),
    "global_max_pool of steps": Case(["global_max_pool"], [4, 2], largest_step),
    "global_max_pool of sequence": Case(["global_max_pool"], SEQUENCE, largest_step),
    "transpose": Case(["transpose"], [2, 3], lambda torch, x, t: x.mT),
    "transpose to channels first": Case([layer("transpose", axes=[-1, 0, 1]), 2], IMAGE, lambda torch, x, t: dense(x.permute(0, 3, 1, 2).flatten(1), t, "1")),
    "transpose within steps": Case([layer("transpose", axes=[0, 2, 1])], ["varying", 2, 3], lambda torch, x, t: x.mT),
    "conv net": Case(
        [conv(3, 3, padding=1), "batch_norm", "relu", "max_pool", conv(2, 2), "tanh", 2], IMAGE,
        lambda torch, x, t: dense(conv2d(torch, torch.max_pool2d(batch_norm(torch, conv2d(torch, x, t, padding=1), t, "1").relu(), 2), t, "4").tanh().flatten(1), t, "6"),
        coupled=True,
    ),
    "residual": Case([layer("residual", layers=[4, "tanh", "linear"]), "relu"], [3], lambda torch, x, t: (x + dense(dense(x, t, "0.0").tanh(), t, "0.2")).relu()),
    "residual with shortcut": Case([layer("residual", layers=["tanh", 2], shortcut=["linear"])], [3], lambda torch, x, t: dense(x.tanh(), t, "0.1") + dense(x, t, "0.shortcut.0")),
    "residual block": Case(
        [layer("residual", layers=[conv(3, 3, stride=2, padding=1), "relu", conv(2, 1)], shortcut=layer("chain", name="down", layers=[conv(2, 1, stride=2), "batch_norm"])), "relu"],
        IMAGE, block, coupled=True,
    ),
    "residual of sequence": Case([layer("residual", layers=[conv(3, 3, padding="same")])], SEQUENCE, lambda torch, x, t: x + conv1d(torch, x, t, "0.0", padding=1)),
    "parallel": Case([layer("parallel", branches=[[2, "tanh"], 1, []])], [3], lambda torch, x, t: torch.cat([dense(x, t, "0.0.0").tanh(), dense(x, t, "0.1"), x], 1)),
    "parallel of images": Case([layer("parallel", branches=[conv(2, 1), conv(1, 3, padding=1)])], IMAGE, lambda torch, x, t: torch.cat([conv2d(torch, x, t, "0.0"), conv2d(torch, x, t, "0.1", padding=1)], 1)),
    "parallel along steps": Case([layer("parallel", branches=["tanh", conv(3, 2)], axis=0)], [4, 3], lambda torch, x, t: torch.cat([x.tanh(), conv1d(torch, x, t, "0.1")], 1)),
    "parallel of sequence": Case([layer("parallel", branches=[per_step(2), "tanh"])], SEQUENCE, lambda torch, x, t: torch.cat([dense(x, t, "0.0"), x.tanh()], 2)),
    "parallel pooled": Case([layer("parallel", branches=[[conv(2, size), "global_max_pool"] for size in (2, 3)])], SEQUENCE, text_filters),
    "parallel sum": Case([layer("parallel", branches=[2, "linear"], join="sum"), "tanh"], [3], lambda torch, x, t: (dense(x, t, "0.0") + dense(x, t, "0.1")).tanh()),
    "parallel product": Case([layer("parallel", branches=[[per_step(3), "sigmoid"], [], "tanh"], join="product"), "tanh"], SEQUENCE, lambda torch, x, t: (dense(x, t, "0.0.0").sigmoid() * x * x.tanh()).tanh()),
    "parallel embeddings": Case([layer("parallel", branches=[layer("embedding", count=5, size=size) for size in (2, 3)])], ["varying"], lambda torch, x, t: torch.cat([t["0.0.weight"][x], t["0.1.weight"][x]], 2), indices=5),
    "nested branches": Case(
        [layer("residual", layers=[layer("parallel", branches=[layer("residual", layers=["linear", "tanh"]), layer("linear", name="side", size=2)]), "linear"])],
        [3], nested,
    ),
}
# fmt: on
