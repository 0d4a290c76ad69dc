"""The main use of each library that the README's examples leave out. `make test-lowest` runs these."""

from pathlib import Path

import onnx
import openpyxl
import pyarrow.csv
import pyarrow.parquet
import pytest
from PIL import Image

from tests.shell import write

DATA = "sample_data/penguins.csv"


def save_workbook(table, name):
    book = openpyxl.Workbook()
    for row in [table.column_names, *(list(row.values()) for row in table.to_pylist())]:
        book.active.append(row)
    book.save(name)


@pytest.mark.parametrize(
    ("name", "save"), [("x.xlsx", save_workbook), ("x.parquet", pyarrow.parquet.write_table)]
)
def test_a_typed_table_gets_the_answers_of_its_csv(cli, penguins, name, save):
    save(pyarrow.csv.read_csv(DATA), name)
    answers = [cli(f"run {penguins} {data} --keep island").stdout for data in (name, DATA)]
    assert answers[0] == answers[1]


def test_a_long_table_is_spelled_as_a_short_one_is(cli, penguins):
    header, *rows = Path(DATA).read_text().splitlines(keepends=True)
    write("long.csv", header + "".join(rows * 30))
    long, short = (cli.rows(f"run {penguins} {data} --keep year") for data in ("long.csv", DATA))
    for found, expected in zip(long, short * 30, strict=True):
        assert (found["year"], found["prediction"]) == (expected["year"], expected["prediction"])
        assert abs(float(found["p_Adelie"]) - float(expected["p_Adelie"])) < 1e-5


def test_a_image_is_read_and_written(cli):
    Image.new("RGB", (4, 4), "red").save("in.png")
    write(
        "net.yaml",
        "input: {encoder: {type: image, size: [2, 2]}}\nlayers: []\noutput: {decoder: image}",
    )
    cli("run net.yaml in.png -o out.png")
    assert Image.open("out.png").getcolors() == [(4, (255, 0, 0))]


@pytest.mark.reference
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_estimator_is_fitted_with_weights():
    from sklearn.datasets import load_iris

    from netcli.sklearn import NetClassifier

    x, y = load_iris(return_X_y=True)
    assert NetClassifier(ensemble=1, epochs=30).fit(x, y, y + 0.5).score(x, y) > 0.9


@pytest.mark.reference
def test_a_report_and_an_export_are_written_and_known_again(cli, penguins):
    for _ in range(2):
        cli(f"eval {penguins} {DATA} --report page.html")
        cli(f"export {penguins} -o net.onnx")
    assert "data:image" in Path("page.html").read_text() or "<svg" in Path("page.html").read_text()
    onnx.checker.check_model("net.onnx", full_check=True)


def test_a_sound_is_decoded_and_resampled(cli):
    write("net.yaml", {"input": {"encoder": "audio"}, "layers": ["mean"]})
    assert len(cli.json("run net.yaml --value sample_data/whistles/rising/00.wav")) == 80
