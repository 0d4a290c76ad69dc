"""`netcli similar` against a brute-force search, and the Parquet files that `run` writes."""

import datetime
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import netcli

DATA = "sample_data/penguins.csv"
IDENTITY = {"layers": ["flatten"]}


def embedder(width):
    return netcli.initialize(IDENTITY | {"input": {"shape": width}})


def brute_force(data, queries=None, top=5):
    """The matches from 1 and their cosines, with ties in the order of the rows."""
    left, right = (np.array(x, float) for x in (data if queries is None else queries, data))
    lengths = np.outer(*(np.linalg.norm(x, axis=1) for x in (left, right)))
    cosines = (left @ right.T / np.where(lengths, lengths, 1)).round(12)
    if queries is None:
        np.fill_diagonal(cosines, -2)
    order = np.argsort(-cosines, kind="stable")[:, : min(top, len(right) - (queries is None))]
    return order.ravel() + 1, np.take_along_axis(cosines, order, 1).ravel()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("netcli.kernels.neighbors._QUERY_BLOCK", 50)
    monkeypatch.setattr("netcli.kernels.neighbors._VECTOR_BLOCK", 301)
    monkeypatch.setattr("netcli.api.similar._PAIRS_AT_ONCE", 2000)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("has_queries", [True, False])
@pytest.mark.parametrize(("rows", "distinct", "top"), [(700, 700, 3), (700, 40, 5), (320, 9, 400), (1, 1, 5), (700, 700, 40)])  # fmt: skip
def test_it_equals_a_brute_force_search(rows, distinct, top, has_queries):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(distinct, 37)).astype("f4")
    vectors[-1] = 0
    data = vectors[random.permutation(rows) % distinct]
    queries = random.normal(size=(61, 37)).astype("f4") if has_queries else None
    found = netcli.similar(embedder(37), data, queries, top=top)
    matches, cosines = brute_force(data, queries, top)
    assert_array_equal(found["match"], matches)
    assert_allclose(found["similarity"], cosines, atol=2e-7)
    count = 61 if has_queries else rows
    assert_array_equal(found["row"], np.arange(1, count + 1).repeat(len(matches) // count))


@pytest.mark.usefixtures("small_blocks")
def test_memory_does_not_grow_with_the_product_of_the_sizes():
    data, model = np.random.default_rng(0).normal(size=(3000, 8)).astype("f4"), embedder(8)
    netcli.similar(model, data[:9])
    tracemalloc.start()
    netcli.similar(model, data, top=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 4 / 10


def test_duplicates_and_kept_columns(cli):
    netcli.save(netcli.initialize(IDENTITY | {"input": {"columns": ["x", "y"]}}), "m.safetensors")
    Path("d.csv").write_text("id,x,y\n007,1,2\n=1+1,5,0\nc,2,4\nd,0,1\n")
    assert cli("similar m.safetensors d.csv --above 1 --keep id").stdout == (
        "row,match,similarity,id,match_id\n1,3,1,007,c\n3,1,1,c,007\n"
    )
    found = cli("similar m.safetensors d.csv --value [1,0] --top 1 --keep id").stdout
    assert found.splitlines()[1] == "1,2,1,,'=1+1"
    Path("none.csv").write_text("id,x,y\n")
    for files in ("none.csv", "none.csv d.csv", "d.csv none.csv"):
        found = cli(f"similar m.safetensors {files} --keep id").stdout
        assert found == "row,match,similarity,id,match_id\n"
    assert "from -1 to 1" in cli("similar m.safetensors d.csv --above 90", status=2).stderr
    assert "nothing" in cli.error("similar m.safetensors d.csv --keep nothing")
    assert "reads that file" in cli.error("similar m.safetensors d.csv -o d.csv --force")
    assert "would be lost" in cli.error("similar m.safetensors d.csv -o none.csv")


@pytest.mark.parametrize(
    ("spec", "layer"),
    [
        ({"layers": [8, "tanh", 6, "tanh", "dropout", "linear", "softmax"], "output": {"target": "species"}, "ensemble": 2}, "member.0.3"),
        ({"layers": [8, "tanh", 3, "tanh", 8, "tanh", "linear"], "output": {"reconstruct": True}}, "3"),
        ({"layers": ["flatten", "linear", "softmax"], "output": {"target": "species"}}, "0"),
    ],
)  # fmt: skip
def test_the_default_embedding(cli, spec, layer):
    data = "sample_data/iris.csv"
    columns = Path(data).read_text().splitlines()[0].split(",")[:4]
    model = netcli.train(
        spec | {"input": {"columns": columns, "encoder": "number"}}, data, epochs=1
    )
    _, cosines = brute_force(netcli.predict(model, data, layer=layer)["output"])
    assert_allclose(netcli.similar(model, data)["similarity"], cosines, atol=1e-6)
    assert_allclose(netcli.similar(model, data, layer=layer)["similarity"], cosines, atol=1e-6)


def test_sequences_are_averaged_also_when_stored(cli):
    model = netcli.initialize({"input": {"shape": ["varying", 2]}, "layers": ["relu"]})
    data = {"x": [[[1, 0]], [[1, 0], [0, 1]], [[0, 2], [1, 1], [0, 1]]]}
    netcli.predict(model, data, output="steps.parquet")
    assert parquet.read_table("steps.parquet")["output"].to_pylist() == data["x"]
    for table in (data, "steps.parquet"):
        expected = brute_force([[1, 0], [1, 1], [1, 4]])[1]
        assert_allclose(netcli.similar(model, table)["similarity"], expected, atol=1e-6)


def test_stored_embeddings_are_not_computed_again(cli, penguins):
    layer = next(node.name for node in netcli.load(penguins).network.main.steps())
    cli(f"run {penguins} {DATA} --layer {layer} --keep island -o e.parquet")
    table = parquet.read_table("e.parquet")
    assert table.schema.types == [pa.string(), pa.list_(pa.float32())]
    direct = cli(f"similar {penguins} {DATA} {DATA} --layer {layer} --keep island").stdout
    for files in (f"e.parquet {DATA}", "e.parquet e.parquet", f"{DATA} e.parquet"):
        assert cli(f"similar {penguins} {files} --keep island").stdout == direct
    assert f"are of layer {layer}, and not" in cli.error(f"similar {penguins} e.parquet --layer 1")
    cli(f"train {penguins} {DATA} --epochs 1 -o other.safetensors")
    assert "from another model" in cli.error("similar other.safetensors e.parquet")
    cli(f"run {penguins} {DATA} -o p.parquet")
    assert "no embeddings" in cli.error(f"similar {penguins} p.parquet")
    parquet.write_table(table.replace_schema_metadata(None), "bare.parquet")
    assert "does not record" in cli(f"similar {penguins} bare.parquet --layer {layer}").stderr
    with pytest.raises(netcli.NetcliError, match="the model's has 3"):
        netcli.similar(embedder(3), "bare.parquet")


def test_parquet_has_the_columns_of_csv_and_is_protected(cli, penguins):
    command = f"run {penguins} {DATA} --keep island --explain 1"
    rows = cli.rows(command)
    for _ in range(2):
        cli(f"{command} -o p.parquet")
        os.utime("p.parquet", (1, 1))  # It is no longer recognised, but would not change.
    table = parquet.read_table("p.parquet")
    assert table.column_names == list(rows[0])
    assert table["prediction"].to_pylist() == [row["prediction"] for row in rows]
    assert table["p_Adelie"].to_pylist() == [np.float32(row["p_Adelie"]) for row in rows]
    assert "would be lost" in cli.error(f"run {penguins} {DATA} -o p.parquet")
    assert parquet.read_table("p.parquet") == table
    assert cli(f"{command} --format parquet").stdout_bytes == Path("p.parquet").read_bytes()


def test_kept_columns_have_their_types(cli):
    kept = {
        "id": pa.array([2**60 + 1, None]),
        "when": pa.array([datetime.datetime(2024, 1, 2, 3), None], pa.timestamp("ms", "UTC")),
        "day": pa.array([datetime.date(2024, 1, 2)] * 2),
        "flag": pa.array([True, False]),
        "tags": pa.array([["a"], []]),
    }
    parquet.write_table(pa.table(kept | {"x": [1.0, 2.0], "y": [2.0, 1.0]}), "d.parquet")
    model = netcli.initialize(IDENTITY | {"input": {"columns": ["x", "y"]}})
    netcli.predict(model, "d.parquet", keep=list(kept), output="e.parquet")
    netcli.similar(model, "e.parquet", keep=list(kept), output="s.parquet")
    for name in ("e.parquet", "s.parquet"):
        assert parquet.read_table(name).select(list(kept)) == pa.table(kept)


def test_a_later_batch_may_widen_a_type(cli):
    first = {"x": 1, "y": 2, "late": None, "number": 1, "mixed": 1}
    last = first | {"late": "text", "number": 2.5, "mixed": "a"}
    for name, row in (("a", first), ("b", last)):
        Path(f"{name}.jsonl").write_text(json.dumps(row))
    model = netcli.initialize(IDENTITY | {"input": {"columns": ["x", "y"]}})
    netcli.predict(model, "*.jsonl", keep=["late", "number", "mixed"], output="e.parquet")
    assert parquet.read_table("e.parquet").to_pydict() == {
        "late": [None, "text"], "number": [1, 2.5], "mixed": ["1", "a"], "output": [[1, 2]] * 2
    }  # fmt: skip


def test_embeddings_in_an_array_are_not_read_as_texts(cli):
    layers = [{"type": "embedding", "size": 3}, "mean"]
    encoder = {"type": "tokens", "vocabulary": ["a", "b"]}
    netcli.save(netcli.initialize({"input": {"encoder": encoder}, "layers": layers}), "m")
    netcli.predict("m", ["a", "b", "a b"], output="embeddings.npy")
    assert "array of numbers, and the net reads text" in cli.error("similar m embeddings.npy")
