import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from netcli.errors import NetcliError, Place
from netcli.options import plain
from netcli.spec import parsing
from netcli.spec.reading import MAX_BYTES, read_spec, spec_from_data
from tests.spec.example import EXAMPLE, read


def error(content, name="net.yaml"):
    with pytest.raises(NetcliError) as caught:
        read(content, name)
    return str(caught.value)


def test_yaml_json_and_data_agree():
    expected = plain(spec_from_data(EXAMPLE))
    as_json = json.dumps(EXAMPLE, indent="\t")
    assert plain(read(yaml.safe_dump(EXAMPLE))) == expected
    assert plain(read("\ufeff" + as_json.replace("\n", "\r\n"), "net.JSON")) == expected
    assert plain(read(as_json)) == expected


def test_names_and_labels_stay_as_typed():
    labels = ["no", "010", "1.10", "2024-01-01", "null", "~", "1e3", ".nan", "True"]
    spec = read(f"""
        layers: [{{type: relu, name: 010}}]
        output: {{target: no, decoder: {{type: class, labels: [{", ".join(labels)}]}}}}
    """)
    assert (spec.layers[0].name, spec.output.target) == ("010", "no")
    assert spec.output.decoder.labels == labels


def test_json_labels_stay_as_typed():
    decoder = r'{"type": "class", "labels": [1, 1.10, true, "\ud83d\ude00"]}'
    spec = read(f'{{"layers": [], "output": {{"decoder": {decoder}, "target": null}}}}', "a.json")
    assert (spec.output.decoder.labels, spec.output.target) == (["1", "1.10", "true", "😀"], None)


def test_numbers_and_booleans_are_read_where_they_are_wanted():
    spec = read("""
        layers: [010, {type: linear, bias: no, frozen: Yes, last_axis: True}]
        training: {learning_rate: 1e-3, epochs: 1e3, batch_size: 1_024, clip_norm: !!float 2}
    """)
    (first, second), training = spec.layers, spec.training
    assert (first.size, second.bias, second.frozen, second.last_axis) == (10, False, True, True)
    assert (training.learning_rate, training.batch_size, training.clip_norm) == (0.001, 1024, 2)
    assert repr(training.epochs) == "1000"


def test_an_empty_value_is_left_out():
    spec = read("input:\nlayers:\n- type: linear\n  name:\n  weight: null\ntraining:\n  seed:\n---")
    assert plain(spec) == plain(spec_from_data({"layers": ["linear"]}))


def test_merged_keys_give_way_to_earlier_and_own_ones():
    spec = read("""
        layers:
          - &a {type: linear, size: 4}
          - {<<: [*a, {size: 9, bias: false}], frozen: true}
          - {size: 2, <<: *a}
    """)
    assert [(layer.size, layer.bias) for layer in spec.layers] == [(4, True), (4, False), (2, True)]


def test_records_know_their_places():
    layer = read("layers:\n  - relu\n  - {type: linear, size: 3}").layers[1]
    assert layer.place("size") == Place("net.yaml", 3, 26)
    assert layer.place("bias") == Place("net.yaml", 3, 5)
    layer = read('{"layers": [\n\t"relu", 3]}', "a.json").layers[1]
    assert layer.place("size") == Place("a.json", 2, 10)


def test_data_may_hold_arrays_tuples_and_paths():
    linear = {"type": "linear", "weight": np.eye(2), "bias": Path("b.npy")}
    layers = spec_from_data({"layers": (np.int64(2), linear)}).layers
    assert (layers[0].size, layers[1].weight, layers[1].bias) == (2, [[1, 0], [0, 1]], "b.npy")


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (
            "{type: linear, sise: 3}",
            '1:25: unknown option "sise" for a linear layer. Did you mean "size"?',
        ),
        ("{type: linear, units: 3}", 'Did you mean "size"?'),
        ("{type: linear, activation: relu}", "An activation is a layer of its own"),
        ("{type: dense}", '1:17: unknown layer "dense". Did you mean "linear"?'),
        ("ReLU", '1:10: unknown layer "ReLU". Did you mean "relu"?'),
        ("qqq", 'Choose from "relu"'),
        ("'16'", "A size goes alone, with no quotes."),
        ("reshape", 'a reshape layer needs "shape". Write {type: reshape, shape: ...}.'),
        ("{type: reshape}", '1:10: this reshape layer needs the key "shape".'),
        ("{linear: 10}", "this layer has no type. Write {type: linear, size: 10}."),
        ("0", 'layers[0] must be a whole number of at least 1, but is "0".'),
        ("2.5", "must be the name of a layer, a mapping of keys to values, or a whole number"),
        ("{type: linear, frozen: weight}", "A list goes in brackets"),
        ("{type: linear, bias: 0}", "layers[0].bias must be true or false, a list of numbers"),
        ("{type: linear, weight: [[1, x]]}", "1:38: layers[0].weight[0][1] must be a number"),
        ("{type: linear, weight: [1, -.inf]}", "NaN and infinity are not allowed."),
        ("{type: chain, layers: [{type: chain, layers: [rleu]}]}", '1:56: unknown layer "rleu"'),
        ("{type: relu, type: tanh}", '1:23: the key "type" is given twice, first on line 1.'),
        ('"\\e[2J"', 'unknown layer "\\x1b[2J"'),
        ("!!python/name:os.getcwd x", "no use for the tag"),
        ("&a [*a]", 'the alias "*a" has no finished anchor'),
        ("{[a]: 1}", "a key must be text"),
        ("{<<: 3}", "<< can only merge"),
    ],
)
def test_a_bad_layer_gets_one_plain_error(layer, expected):
    (message,) = error(f"layers: [{layer}]").splitlines()
    assert message.startswith("net.yaml:1:") and expected in message


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epochs: 3", '2:1: unknown key "epochs" in the spec. It belongs under training.'),
        ("training: {lr: 1}", 'Did you mean "learning_rate"?'),
        ("training: {epochs: '3'}", "Remove the quotes."),
        ("training: {learning_rate: .nan}", "NaN and infinity"),
        ("training: {clip_norm: 1e999}", "NaN and infinity"),
        ("training: {validation: 20%}", 'a number of at least 0 and below 1, but is "20%".'),
        ("training: {split: lats}", 'Did you mean "last"?'),
        ("training: {optimizer: {type: adam, betas: [0]}}", "must be a list of 2 items, but"),
        ("input: {columns: [a, b, a]}", '2:25: input.columns has "a" twice.'),
        ("input: {shape: [variing]}", 'Did you mean "varying"?'),
        ("input:\n\tshape: 3", "3:1: YAML cannot be indented with tabs."),
        ("input: {shape: [3}", '2:18: "}" is not valid YAML'),
        ("input:\xa03\nensemble: 2", "2:1: this line has a no-break space."),
        ("input: !%ED%A0%80 a", "not valid YAML"),
        ("training: {optimizer: {type: sgd, lr: 1}}", "Set learning_rate under training."),
        ("input: é\x00", '2:9: the control character "\\x00"'),
        ("---\nlayers: []", "3:1: a second document"),
    ],
)
def test_a_bad_section_gets_one_plain_error(line, expected):
    (message,) = error(f"layers: []\n{line}").splitlines()
    assert expected in message


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.yaml", "# Nothing.", "a.yaml: this spec is empty."),
        ("a.yaml", "- relu", "a.yaml:1:1: a spec must be a mapping"),
        ("a.yaml", "layer: []", 'a.yaml:1:1: unknown key "layer" in the spec. Did you mean'),
        ("a.yaml", "layers:", "a.yaml:1:8: layers must be a list, but is empty."),
        ("a.yaml", b"\n# caf\xe9", "a.yaml:2: this is not UTF-8 text."),
        ("a.json", '{\n"layers" []}', 'a.json:2:10: "[]}" is not valid JSON'),
        ("a.json", '{"layers": [],\n "layers": []}', 'a.json:2:2: the key "layers" is given twice'),
        ("a.json", '{"a\\"]": 1, "layers": []}', 'a.json:1:2: unknown key "a"]"'),
        ("a.json", '{"layers": [NaN]}', "a.json:1:13: layers[0] must be"),
        ("a.json", '{"layers": ["\\ud83d"]}', "a.json:1:13: this text holds half"),
    ],
)
def test_a_bad_file_gets_one_plain_error(name, content, expected):
    (message,) = error(content, name).splitlines()
    assert message.startswith(expected)


def test_a_missing_file():
    with pytest.raises(NetcliError, match=r"absent\.yaml: cannot read this spec: No such file"):
        read_spec(Path("absent.yaml"))


def test_errors_come_together_in_file_order_and_are_capped():
    lines = error("ensemble: 0\ntraining: {seed: -1, seed: 2}\nlayers:" + "\n- x" * 20).splitlines()
    assert [line.split(":")[1] for line in lines[:5]] == ["1", "2", "2", "4", "5"]
    assert lines[10:] == ["There are more errors. Fix these first."]


def nested_chains(depth):
    return "layers: [" + "{type: chain, layers: [" * depth + "relu" + "]}" * depth + "]"


def test_limits(monkeypatch):
    assert read(nested_chains(24)).layers[0].type == "chain"
    assert "at most 50 levels" in error(nested_chains(25))
    assert "at most 50 levels" in error("- " * 100_000)
    assert "at most 50 levels" in error("[" * 100_000, "a.json")
    doubling = "".join(f"- &a{at + 1} [*a{at}, *a{at}]\n" for at in range(40))
    assert "aliases can copy at most" in error("- &a0 x\n" + doubling)
    deepening = "".join(f"- &a{at + 1} [*a{at}]\n" for at in range(60))
    assert "at most 50 levels" in error("- &a0 x\n" + deepening)
    assert "at most 8,000,000 bytes" in error(b" " * (MAX_BYTES + 1))
    circle = {}
    circle["layers"] = circle
    with pytest.raises(NetcliError, match="at most 50 levels"):
        spec_from_data(circle)
    monkeypatch.setattr(parsing, "MAX_VALUES", 5)
    assert "at most 5 values" in error("layers: [1, 2, 3, 4, 5]")


def test_large_specs_are_read():
    weight = np.arange(100_000).reshape(100, -1).tolist()
    spec = read(json.dumps({"layers": [{"type": "linear", "weight": weight}] + ["relu"] * 2000}))
    assert (spec.layers[0].weight, len(spec.layers)) == (weight, 2001)
