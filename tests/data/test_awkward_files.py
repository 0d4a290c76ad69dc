"""Files and tables as people have them, which were once misread or refused for no reason."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import netcli
from netcli.data.numerals import parse_number
from netcli.data.opening import open_source
from tests.data.reading import notices, texts
from tests.shell import write

# Its output is its input.
AS_READ = {"input": {"columns": ["a", "b"]}, "layers": ["relu"]}


def read_back(data, spec=AS_READ, **options):
    return netcli.predict(spec, data, **options)["output"].tolist()


@pytest.mark.parametrize("beside", ["2,5", "2.5", "2"])
def test_a_neighbouring_column_does_not_settle_a_mark_for_an_answer(cli, beside):
    write("t.csv", f"a;b\n15.500;{beside}\n")
    with pytest.raises(netcli.NetcliError, match=r'"a" holds "15\.500", and nothing tells'):
        read_back("t.csv")


@pytest.mark.parametrize("encoder", [{}, {"encoder": "number"}])
def test_a_first_training_takes_a_mark_from_its_neighbours_and_stores_it(cli, encoder):
    write("t.csv", "a;b;y\n" + "".join(f"1,{n}25;{n},5;{n}\n" for n in range(10)))
    inputs = [{"columns": "a", **encoder}, {"columns": "b", "encoder": "number"}]
    spec = {"input": inputs, "layers": ["linear"], "output": {"target": "y"}}
    assert netcli.train(spec, "t.csv", epochs=1).signature.decimal_marks == {"a": ",", "b": ","}


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [("5,- €", ",", 5), ("1.299,-", ",", 1299), ("20.-", ".", 20), ("5,00-", ",", -5), ("5-", ".", -5),
     (" $ -   ", ".", 0), ("$-", ".", 0), ("-   €", ",", 0), ("-", ".", None), ("-$", ".", 0)],
)  # fmt: skip
def test_dashes_in_prices(text, mark, value):
    assert parse_number(text, mark) == value


@pytest.mark.parametrize("word", ["5k", "10%", "0:00:00", "$ -", "True"])
def test_a_missing_word_is_missing_even_if_it_reads_as_a_number(cli, word):
    encoder = {"type": "number", "mean": 7, "std": 1, "missing_words": [word]}
    spec = {"input": {"columns": "a", "encoder": encoder}, "layers": ["relu"]}
    assert read_back(write("t.csv", f"a,b\n{word},1\n"), spec) == [[0]]
    assert read_back(write("t.csv", f"a,b\n{word},1\n9,1\n"), spec) == [[0], [2]]


def test_a_missing_word_is_missing_even_if_it_reads_as_a_date(cli):
    encoder = {"type": "date", "missing_words": ["9999-12-31"]}
    spec = {"input": {"columns": "a", "encoder": encoder}, "layers": ["linear"], "output": {"target": "y"}}  # fmt: skip
    model = netcli.train(spec, {"a": ["2024-01-01", "2024-03-05"], "y": [1, 2]}, epochs=1)
    word, blank = netcli.predict(model, {"a": ["9999-12-31", ""]})["prediction"]
    assert word == blank


def test_known_labels_above_numbers_are_no_header_rows(cli):
    encoder = {"type": "class", "labels": ["red", "blue", "1", "01"]}
    spec = {"input": {"columns": "c", "encoder": encoder}, "layers": ["relu"]}
    assert read_back(write("t.csv", "c\nred\nblue\n1\n01\n"), spec) == np.eye(4).tolist()
    with pytest.raises(netcli.NetcliError, match="--header-rows 3"):
        read_back(write("t.csv", "c\nWhich colour?\nImportId\n1\n01\n"), spec)


def test_a_row_that_shares_a_label_with_the_examples_is_one(table):
    assert len(texts(table("c,y\nred,cat\nblue,dog\n1,cat\n01,dog\n", header=True))) == 4


def test_each_table_of_a_glob_names_images_from_its_own_folder(cli):
    for folder, shades in (("feb", [0, 51]), ("jan", [102, 255])):
        Path(folder).mkdir()
        for at, shade in enumerate(shades):
            Image.new("L", (1, 1), shade).save(f"{folder}/{at}.png")
        write(f"{folder}/t.csv", "file,kind\n" + "0.png,dark\n1.png,light\n" * 5)
    encoder = {"type": "image", "size": [1, 1], "color": "gray"}
    spec = {"input": {"columns": "file", "encoder": encoder}, "layers": ["flatten"]}
    assert np.ravel(read_back("*/t.csv", spec)) == pytest.approx([0, 0.2] * 5 + [0.4, 1] * 5)
    assert "type: image" in cli("new */t.csv --target kind").stdout


@pytest.mark.parametrize("corner", [0, 2])
def test_a_cell_merged_down_belongs_to_each_of_its_rows(cli, corner):
    frame = pd.DataFrame({"city": list("aabbb"), "shop": list("vwxyz"), "sold": range(5)})
    frame.set_index(["city", "shop"]).to_excel("t.xlsx", startrow=corner, startcol=corner)
    assert texts(open_source(Path("t.xlsx"))) == frame.astype(str).to_numpy().tolist()


def test_a_merged_title_is_skipped_and_empty_sheets_are_not_offered(cli):
    book = openpyxl.Workbook()
    for row in (["Sales"], [], ["a", "b"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active.merge_cells("A1:B2")
    book.active.merge_cells("F8:F9")
    book.create_sheet("Empty")
    book.save("t.xlsx")
    with notices():
        assert read_back("t.xlsx") == [[1, 2], [3, 4]]
    book.create_sheet("Notes").append(["Hello"])
    book.save("t.xlsx")
    with pytest.raises(netcli.NetcliError, match='one of "Sheet", "Notes" with'):
        read_back("t.xlsx")


def test_a_number_in_a_list_stays_typed_beside_a_word(cli):
    rows = [[1.125, "2,5"]]
    assert read_back(rows, read=netcli.ReadOptions(decimal=",")) == [[1.125, 2.5]]


def test_a_pandas_index_is_a_column_if_it_is_asked_for():
    frame = pd.DataFrame({"id": [7, 8], "a": [1, 2], "b": [3, 4]}).set_index(["id", "a"])
    assert read_back(frame) == [[1, 3], [2, 4]]
    assert read_back(frame, {"layers": ["relu"], "input": {"shape": [1]}}) == [[3], [4]]


def test_an_open_file_is_not_taken_for_its_lines(cli):
    with Path(write("t.csv", "a,b\n1,2\n")).open() as file, pytest.raises(netcli.NetcliError, match="open file"):  # fmt: skip
        read_back(file)


@pytest.mark.parametrize("option", ["", "--top 2"])
def test_answers_with_a_column_of_notes_are_not_replaced(cli, option):
    write(
        "net.yaml",
        "input: {columns: [a, b]}\nlayers: [softmax]\noutput: {decoder: {type: class, labels: [x, 'y,z']}}",
    )
    write("t.csv", "a,b\n1,2\n")
    header, row = cli(f"run net.yaml t.csv {option}").stdout.splitlines()
    write("out.csv", f"{header},checked\n{row},wrong\n")
    assert "would be lost" in cli.error("run net.yaml t.csv -o out.csv")
    cli(f"run net.yaml t.csv {option} -o out.csv --force")
    cli("run net.yaml t.csv --keep a -o out.csv")
    assert Path("out.csv").read_text().startswith("a,prediction")
