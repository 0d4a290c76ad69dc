"""Sets of labels in one cell, as an input and as a target."""

import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score

import netcli
from tests.export.running import TOLERANCE, exported, padded, run_rows
from tests.shell import FEW_MEMBERS, write, write_table

TAGS = ["crime", "drama", "it's odd", "music"]
GENRES = {"crime": "dark", "drama": "sad", "music": "loud"}


def reader(**options):
    encoder = {"type": "set", "labels": TAGS, **options}
    return {"input": {"columns": "tags", "encoder": encoder}, "layers": ["relu"]}


def films(count=80):
    chance = random.Random(0)
    tags = [chance.sample(TAGS, chance.randint(0, 3)) for _ in range(count)]
    return {"tags": tags, "genres": [[GENRES[t] for t in own if t in GENRES] for own in tags]}


def spec(separator=None, **top):
    options = {"separator": separator} if separator else {}
    decoder = {"decoder": {"type": "multi_label", **options}} if separator else {}
    return top | {
        "input": {"columns": "tags", "encoder": {"type": "set", **options}},
        "layers": ["linear", "sigmoid"],
        "output": {"target": "genres", **decoder},
        "training": {"epochs": 40, "learning_rate": 0.2},
    }


def write_lines(name, columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return write(name, "".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.mark.parametrize(
    "cell",
    [
        "crime|it's odd",
        " it's odd | crime|crime| ",
        '["it\'s odd", "crime", null]',
        "['crime', \"it's odd\"]",
        "['crime' 'it\\'s odd']",
        "[np.str_('crime'), np.str_(\"it's odd\")]",
        "{'crime', \"it's odd\"}",
        "('crime', \"it's odd\")",
        ["Crime", " it's odd"],
        {"crime", "it's odd"},
        np.array(["crime", "it's odd"]),
    ],
    ids=range(11),
)
def test_every_spelling_of_a_set_is_the_same(cell):
    answers = netcli.predict(reader(separator="|"), {"tags": [cell, None, []]}, strict=True)
    assert answers["output"].tolist() == [[1, 0, 1, 0], [0] * 4, [0] * 4]


def test_unseen_labels_are_counted_and_one_value_is_one_set(cli):
    write("net.yaml", reader())
    result = cli(["run", "net.yaml", "--value", '["music", "opera", "crime"]'])
    assert json.loads(result.stdout) == [1, 0, 0, 1]
    assert '1 unseen label ignored ("opera")' in result.stderr
    assert cli.json(["run", "net.yaml", "--value", '"{drama,music}"']) == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("crime;drama", 'separator: ";"'), ("['crime', 'dra", "complete"), ('[["crime"]]', "flat")],
)
def test_a_cell_that_is_no_set_is_refused(cli, cell, cause):
    write("net.yaml", reader())
    message = cli.error(f"run net.yaml {write_table('d.csv', id=[1, 2], tags=['crime', cell])}")
    assert "d.csv:3" in message
    assert cause in message


def test_every_format_trains_the_same_model(cli):
    data = films()
    pq.write_table(pa.table(data), "d.parquet")
    write_lines("d.jsonl", data)
    write_table("lists.csv", **data)
    joined = {key: ["|".join(own) or "[]" for own in cells] for key, cells in data.items()}
    write_table("joined.csv", **joined)
    expected = netcli.predict(netcli.train(spec(), data), data)
    assert expected["prediction"] == list(map(sorted, data["genres"]))
    for file in ("d.parquet", "d.jsonl", "lists.csv", "joined.csv"):
        write("net.yaml", spec("|" if file == "joined.csv" else None))
        cli(f"train net.yaml {file} --force")
        rows = cli.rows(f"run net.safetensors {file}")
        assert [json.loads(row["prediction"]) for row in rows] == expected["prediction"]
        assert_allclose([float(row["p_sad"]) for row in rows], expected["probabilities"]["sad"])


def test_an_empty_cell_is_no_target_and_an_empty_list_is_no_label(cli):
    data = films()
    data["genres"][:3] = [None, None, []]
    write("net.yaml", spec())
    result = cli(f"train net.yaml {write_lines('d.jsonl', data)} --epochs 1 --report r.html")
    assert "left out 2 rows" in result.stderr
    scores = cli.json("eval net.safetensors d.jsonl --json")
    answers = [row["prediction"] for row in run_rows(cli, "net.safetensors d.jsonl")]
    truth, given = (
        [",".join(sorted(own)) for own in each[2:]] for each in (data["genres"], answers)
    )
    assert (scores["rows"], scores["accuracy"]) == (78, accuracy_score(truth, given))
    assert "top_2" in cli.rows("run net.safetensors d.jsonl --top 2")[0]
    data["genres"][4] = ["sad", "epic"]
    message = cli.error(f"eval net.safetensors {write_lines('d.jsonl', data)}")
    assert "d.jsonl:5" in message
    assert '"epic"' in message


def test_given_weights_need_their_labels(cli):
    layers = [{"type": "linear", "weight": [[1], [2], [3]]}, "sigmoid"]
    write("net.yaml", {"input": {"columns": "x"}, "layers": layers, "output": {"target": "y"}})
    write_table("d.csv", x=[1, 2], y=[["a", "b"], ["c"]])
    assert "which of its outputs is which label" in cli.error("eval net.yaml d.csv")


def test_an_ensemble_exports(tmp_path):
    model, tags = netcli.train(spec(ensemble=2), films()), [["music", "Crime", "music"], [], ["x"]]
    expected = netcli.predict(model, {"tags": tags})
    run = exported(model, tmp_path)
    found = run({"tags": padded([np.array(own, object) for own in tags], "", object)[0]})
    assert_allclose(found["probabilities"].T, [*expected["probabilities"].values()], **TOLERANCE)
    labels = np.array(run.outputs["prediction"]["labels"])
    assert [labels[row > 0].tolist() for row in found["prediction"]] == expected["prediction"]
    assert_array_equal(run({"tags": np.empty((1, 0), object)})["prediction"], [[0, 0, 0]])


@pytest.mark.parametrize("separator", ["|", "; ", ",", None])
def test_new_drafts_sets_and_stores_no_one_off(cli, separator):
    data = films()
    data["tags"][0], data["genres"][1] = ["crime", "ask Zelda"], ["sad", "per Yorick"]
    if separator:
        file = write_table("d.csv", **{k: map(separator.join, cells) for k, cells in data.items()})
    else:
        file = write_lines("d.jsonl", data)
    cli(f"new {file} --target genres -o net.yaml")
    draft = yaml.safe_load(Path("net.yaml").read_text())
    options = {"min_count": 2} | ({"separator": separator.strip()} if separator else {})
    assert draft["input"][0]["encoder"] == {"type": "set", **options}
    assert draft["output"]["decoder"] == {"type": "multi_label", **options}
    cli(f"train net.yaml {file} --epochs 1 {FEW_MEMBERS}")
    stored = Path("net.safetensors").read_bytes()
    assert (b"loud" in stored, b"Zelda" in stored, b"Yorick" in stored) == (True, False, False)


def test_new_takes_no_names_addresses_or_prose_for_sets(cli):
    chance, rows = random.Random(0), range(200)
    pick, towns = chance.choice, ["Leeds, UK", "Lyon, France", "Austin, Texas, USA", "Bath, UK"]
    clauses = ["the food was cold", "we waited an hour", "it cost too much", "nobody came to help"]
    write_table(
        "d.csv",
        person=[
            f"{pick(['Smith', 'James', 'Lee'])}, {pick(['John', 'James', 'Lee'])}" for _ in rows
        ],
        address=[pick(["", f"{chance.randint(1, 9)} High St, "]) + pick(towns) for _ in rows],
        review=[", ".join(chance.sample(clauses, chance.randint(1, 3))) for _ in rows],
        y=[chance.random() for _ in rows],
    )
    draft = yaml.safe_load(cli("new d.csv --target y").stdout)
    assert len(draft["input"]) > 1
    assert not [each for each in draft["input"] if "set" in str(each["encoder"])]


def test_new_takes_no_tags_of_words_for_a_set(cli):
    write_lines("d.jsonl", {"x": range(9), "y": [["A", "B", "A"] * (n + 1) for n in range(9)]})
    assert "axis: -1" in cli.error("new d.jsonl --target y")
