import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

import netcli
from netcli.options import plain
from netcli.spec.reading import spec_from_data
from netcli.spec.writing import flow, scalar, to_yaml
from tests.properties import seeded
from tests.spec.example import EXAMPLE, read

AWKWARD = ["no", "NULL", "~", "010", "1e3", "inf", "2024-01-01", "<<", "=", "a: b", "a #b", "- a"]
LABELS = st.lists(st.text(min_size=1) | st.sampled_from(AWKWARD), min_size=2, unique=True)


def assert_round_trip(data):
    data = plain(spec_from_data(data))
    for text in (to_yaml(data), flow(data)):
        assert all(line.isprintable() for line in text.split("\n"))
        assert yaml.safe_load(text) == data
        assert plain(read(text)) == data


def test_the_example_reads_back():
    assert_round_trip(EXAMPLE)


def test_a_spec_prints_as_yaml_that_reads_back():
    spec = spec_from_data({"layers": [8, "relu", 1], "training": {"epochs": 5}})
    assert repr(spec) == "<Spec: 1 input, 3 main layers, 1 output>"
    assert str(spec) == "layers: [8, relu, 1]\ntraining:\n  epochs: 5\n"
    assert plain(read(str(spec_from_data(EXAMPLE)))) == plain(spec_from_data(EXAMPLE))


def test_a_pretrained_net_prints_by_its_name_alone():
    text = str(netcli.load({"input": {"pretrained": "resnet18"}, "layers": [2]}))
    assert "resnet18" in text
    assert "conv" not in text


@pytest.mark.reference
@seeded(60)
@given(LABELS, st.lists(st.floats(allow_nan=False, allow_infinity=False)))
@example([*AWKWARD, "é" * 2000, "\x85\u2028\ufeff\u202e😀\\"], [1e-5, 1e16, -5e-324] * 20)
def test_any_labels_and_numbers_read_back(labels, numbers):
    loss = {"type": "cross_entropy", "class_weights": dict.fromkeys(labels, 1.0)}
    assert_round_trip(
        {
            "layers": [{"type": "linear", "weight": [numbers, numbers], "bias": labels[0]}],
            "output": {"target": labels[0], "decoder": {"type": "class", "labels": labels}},
            "training": {"loss": loss},
        }
    )


def test_short_leaves_take_one_line():
    data = {"input": {"shape": [4]}, "layers": [{"type": "chain", "layers": [{"type": "relu"}]}]}
    assert to_yaml(data) == (
        "input:\n  shape: [4]\nlayers:\n  - type: chain\n    layers:\n      - {type: relu}\n"
    )


def test_long_lists_fill_their_lines():
    lines = to_yaml({"labels": ["word"] * 100}).splitlines()
    assert len(lines) == 7 and max(map(len, lines)) <= 100


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Body mass (g)", "Body mass (g)"), ("größe", "größe"), ("no", '"no"'), ("\n", '"\\n"')],
)
def test_text_is_quoted_only_where_needed(text, expected):
    assert scalar(text) == expected
