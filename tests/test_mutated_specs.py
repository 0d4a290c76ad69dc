"""Whatever is done to a spec, each command gives a result or a clean error."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

from netcli.features import Encoder
from netcli.heads import Decoder
from netcli.layers import Layer
from tests.shell import ROOT, write

DATA = {
    "penguins.yaml": "penguins.csv",
    "diabetes.yaml": "diabetes.csv",
    "reviews.yaml": "reviews.csv",
    "xor.yaml": "xor.csv",
    "digits.yaml": "digits_x.npy digits_y.npy",
}
# A word is mostly swapped for one of its own kind, which gets past the schema.
KINDS = [
    [*Layer.members, "1", "3", "16"],
    [*Encoder.members, *Decoder.members, "null"],
    ["0", "1", "2", "-1", "0.5", "1e30", "99999999999", "[]", "[1, 1]", "[varying]", "{}", "true"],
]
MUTATIONS = 40


def mutated(text, chance):
    tokens = re.split(r"(\w+)", re.sub(r"#.*", "", text))
    # Keys are left alone: a wrong one is refused before it can test anything deeper.
    values = [at for at in range(1, len(tokens), 2) if not tokens[at + 1].startswith(":")]
    for at in chance.sample(values, chance.choice([1, 1, 2])):
        kind = next((kind for kind in KINDS if tokens[at] in kind), [tokens[i] for i in values])
        word = chance.choice(chance.choice([kind, kind, KINDS[-1]]))
        tokens[at] = chance.choice([word, f"{tokens[at]}, {word}"])
    return "".join(tokens)


def copy_some_rows(name):
    whole = Path("sample_data", name)
    if name.endswith(".npy"):
        np.save(name, np.load(whole)[:100])
    else:
        header, *rows = whole.read_text("utf-8").splitlines(keepends=True)
        write(name, "".join([header, *rows[:: len(rows) // 60 + 1]]))


@pytest.mark.reference
@pytest.mark.parametrize("name", DATA)
def test_init_train_and_run(cli, name):
    chance, statuses = random.Random(name), set()
    for file in DATA[name].split():
        copy_some_rows(file)
    for _ in range(MUTATIONS):
        write("net.yaml", mutated((ROOT / "specs" / name).read_text(), chance))
        cli("init net.yaml -o initialized", status=(0, 1))
        trained = cli(f"train net.yaml {DATA[name]} --epochs 1", status=(0, 1))
        statuses.add(trained.exit_code)
        if trained.exit_code:
            assert "Error: " in trained.stderr
        else:
            cli(f"run net.safetensors {DATA[name].split()[0]}")
    assert statuses == {0, 1}
