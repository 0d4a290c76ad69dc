from tests.layers.cases.parts import SEQUENCE, Case, dense, layer

WIDE = ["varying", 4]


def run_module(torch, module, t, name, *arguments, **options):
    """PyTorch's own module on our tensors, whose names and shapes must be exactly its own."""
    own = {key.removeprefix(f"{name}."): t[key] for key in t if key.startswith(f"{name}.")}
    module.load_state_dict(own)
    return torch.func.functional_call(module.double(), own, arguments, options)[0]


def recurrent(kind, size, name="0", bidirectional=False, depth=1):
    def reference(torch, x, t):
        if not x.shape[1]:
            return x.new_zeros(1, 0, size * (1 + bidirectional))
        module = getattr(torch.nn, kind)(
            x.shape[2], size, depth, batch_first=True, bidirectional=bidirectional
        )
        return run_module(torch, module, t, name, x)

    return reference


def attention(heads, causal=False):
    def reference(torch, x, t):
        if not x.shape[1]:
            return x
        module = torch.nn.MultiheadAttention(x.shape[2], heads, batch_first=True)
        hidden = torch.ones(x.shape[1], x.shape[1], dtype=bool).triu(1) if causal else None
        return run_module(torch, module, t, "0", x, x, x, attn_mask=hidden)

    return reference


def in_windows(length, reference):
    return lambda torch, x, t: torch.cat([reference(torch, w, t) for w in x.split(length, 1)], 1)


def last(torch, x, t):
    return x[:, -1:].sum(1)


def by_position(torch, x, t):
    weights = torch.arange(1, x.shape[1] + 1, dtype=x.dtype)
    return (weights / weights.sum()) @ x


def positions(torch, x, t):
    return x + t["0.weight"][: x.shape[1]]


def class_token(torch, x, t, name="0"):
    return torch.cat([t[f"{name}.weight"].expand(len(x), 1, -1), x], 1)


def patch_positions(torch, x, t):
    grid = t["0.weight"].permute(2, 0, 1)[None]
    return (x + torch.nn.functional.interpolate(grid, x.shape[2:], mode="bicubic")).flatten(2).mT


def segment_embeddings(torch, x, t):
    return t["0.weight"][x[..., 0]] + t["0.segment_weight"][x[..., 1]]


def with_positions(torch, x, t):
    tokens = x[..., 0] if "0.segment_weight" in t else x
    words = segment_embeddings(torch, x, t) if "0.segment_weight" in t else t["0.weight"][x]
    return words + t["0.position_weight"][torch.where(tokens == 1, 1, 1 + (tokens != 1).cumsum(1))]


def autoregression(torch, x, t, horizon, targets, recent=0):
    effects = x @ t["0.effects"].T
    effects = effects - effects[:, :-horizon].mean(1, keepdim=True)
    y = t["0.weight"] @ (x[..., :targets] - effects)[:, :-horizon] + effects[:, -horizon:]
    if recent:
        y = y + (x[:, -horizon - recent : -horizon].flatten(1) @ t["0.recent_weight"].T).view(
            y.shape
        )
    return y


# fmt: off
CASES = {
    "autoregression": Case([layer("autoregression", size=[2, 1])], [6, 1], lambda torch, x, t: autoregression(torch, x, t, 2, 1)),
    "autoregression with recent steps": Case([layer("autoregression", size=[3, 2], recent=2)], [7, 4], lambda torch, x, t: autoregression(torch, x, t, 3, 2, 2)),
    "lstm": Case([layer("lstm", size=4)], SEQUENCE, recurrent("LSTM", 4)),
    "lstm of fixed steps": Case([layer("lstm", size=2), "relu"], [4, 3], lambda torch, x, t: recurrent("LSTM", 2)(torch, x, t).relu()),
    "lstm both ways": Case([layer("lstm", size=2, bidirectional=True)], SEQUENCE, recurrent("LSTM", 2, bidirectional=True)),
    "gru": Case([layer("gru", size=4)], SEQUENCE, recurrent("GRU", 4)),
    "gru both ways": Case([layer("gru", size=2, bidirectional=True)], SEQUENCE, recurrent("GRU", 2, bidirectional=True)),
    "gru of fixed steps both ways": Case([layer("gru", size=1, bidirectional=True)], [4, 3], recurrent("GRU", 1, bidirectional=True)),
    "stacked lstm both ways": Case([layer("lstm", size=2, bidirectional=True, depth=2)], SEQUENCE, recurrent("LSTM", 2, bidirectional=True, depth=2)),
    "stacked gru": Case([layer("gru", size=2, depth=3)], [4, 3], recurrent("GRU", 2, depth=3)),
    "recurrent classifier": Case(
        [layer("lstm", size=4), layer("gru", size=3, frozen=["weight_hh_l0", "bias_ih_l0"]), "last", 2], SEQUENCE,
        lambda torch, x, t: dense(last(torch, recurrent("GRU", 3, "1")(torch, recurrent("LSTM", 4)(torch, x, t), t), t), t, "3"),
    ),
    "first": Case(["first"], SEQUENCE, lambda torch, x, t: x[:, :1].sum(1)),
    "first of fixed steps": Case(["first"], [4, 3, 2], lambda torch, x, t: x[:, 0]),
    "last": Case(["last"], SEQUENCE, last),
    "last number": Case(["last"], ["varying"], last),
    "last of fixed steps": Case(["last"], [4, 3, 2], last),
    "sum over the root of the steps": Case([layer("weighted_sum", weights="sqrt")], SEQUENCE, lambda torch, x, t: x.sum(1) / max(x.shape[1], 1) ** 0.5),
    "mean weighted by position": Case([layer("weighted_sum", weights="position")], SEQUENCE, by_position),
    "mean of fixed steps weighted by position": Case([layer("weighted_sum", weights="position")], [4, 3], by_position),
    "first of steps that are treated apart": Case(["attention", layer("residual", layers=["relu"]), "first"], SEQUENCE, lambda torch, x, t: ((y := attention(1)(torch, x, t)) + y.relu())[:, :1].sum(1)),
    "last of steps that are treated apart": Case([layer("linear", size=2, last_axis=True), "relu", "last"], SEQUENCE, lambda torch, x, t: last(torch, dense(x, t, "0").relu(), t)),
    "attention in windows": Case([layer("windows", length=2, layers=["attention"])], SEQUENCE, in_windows(2, lambda torch, x, t: attention(1)(torch, x, {key.removeprefix("0."): t[key] for key in t}))),
    "attention": Case(["attention"], SEQUENCE, attention(1)),
    "attention with heads": Case([layer("attention", heads=2)], WIDE, attention(2)),
    "causal attention": Case([layer("attention", heads=2, causal=True)], WIDE, attention(2, causal=True)),
    "attention on fixed steps": Case([layer("attention", heads=3), "tanh"], [4, 6], lambda torch, x, t: attention(3)(torch, x, t).tanh()),
    "causal attention on fixed steps": Case([layer("attention", causal=True, frozen=["out_proj.weight"])], [4, 3], attention(1, causal=True)),
    "class token": Case(["class_token", "tanh"], SEQUENCE, lambda torch, x, t: class_token(torch, x, t).tanh()),
    "class token of fixed steps": Case(["class_token"], [4, 3], class_token),
    "patch positions": Case(["patch_positions", "class_token"], [2, 3, 4], lambda torch, x, t: class_token(torch, patch_positions(torch, x, t), t, "1")),
    "interpolated patch positions": Case([layer("patch_positions", grid=[5, 3])], [2, 3, 7], patch_positions),
    "position embeddings that skip padding": Case([layer("embedding", count=3, size=2, positions=60, padding_index=1), "mean"], ["varying"], lambda torch, x, t: with_positions(torch, x, t).sum(1) / max(x.shape[1], 1), indices=3),
    "position and segment embeddings": Case([layer("embedding", count=3, size=2, segments=3, positions=7, padding_index=1)], [5, 2], with_positions, indices=3),
    "segment embeddings": Case([layer("embedding", count=3, size=4, segments=3)], ["varying", 2], segment_embeddings, indices=3),
    "segment embeddings of fixed steps": Case([layer("embedding", count=3, size=2, segments=4, sparse=True)], [5, 2], segment_embeddings, indices=3),
    "positions": Case([layer("positions", length=6)], SEQUENCE, positions),
    "positions of fixed steps": Case([layer("positions", length=5)], [4, 3], positions),
}
# fmt: on
