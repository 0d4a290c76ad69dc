import datetime
import io
import json
import struct
import zipfile
from pathlib import Path

import openpyxl
import pytest

from netcli.errors import NetcliError
from tests.data.reading import (
    dates,
    expecting,
    from_pipe,
    labels,
    notices,
    numbers,
    texts,
    workbook,
)
from tests.data.workbooks import (
    ODS_HEADER,
    compound_file,
    edited,
    ods,
    short_xls,
    xls,
    xlsb,
    xlsx,
    zipped,
)
from tests.shell import write

TABLE = [["x", "kind"], [1.234, "a"], [2, "b"], [3.5, "a"]]


def test_cells_keep_their_types(either):
    moment = datetime.datetime(2024, 3, 5, 14, 30)
    rows = [
        ["x", "code", "flag", "when", "took", "at", "note"],
        [
            1.234,
            "02116",
            True,
            moment,
            datetime.timedelta(days=2, seconds=3),
            moment.time(),
            'a,\n"b"',
        ],
        ["2,5", 7, False, moment.date(), None, None, None],
    ]
    source = either(workbook(rows), rereadable=True)
    assert numbers(source, [0, 2, 4, 5]) == [[1.234, 1, 172_803, 52_200], [2.5, 0, None, None]]
    assert (labels(source, 1), labels(source, 2)) == (["02116", "7"], ["true", "false"])
    assert dates(source, 3)[0] == ["2024-03-05T14:30:00", "2024-03-05T00:00:00"]
    assert [row[6] for row in texts(source)] == ['a,\n"b"', ""]


def test_no_decimal_mark_changes_a_typed_number(table):
    source = table(workbook(TABLE), decimal=",")
    source.formats.start_inference({0: ","})
    assert numbers(source, [0]) == [[1.234], [2], [3.5]]


def test_a_title_and_empty_rows_read_as_in_csv(table):
    rows = [
        ["Sales by kind"],
        [],
        *([None, *row] for row in TABLE[:3]),
        [],
        [None, *TABLE[3]],
        [],
        [" "],
    ]
    text = "Sales by kind,,\n,,\n,x,kind\n,1.234,a\n,2,b\n,,\n,3.5,a\n,,\n"
    with notices() as from_text:
        expected = texts(table(text))
    with notices() as heard:
        source = table(workbook(rows), name="t.xlsx")
        assert (source.names, texts(source)) == (["x", "kind"], expected)
    assert len(heard) == 2
    assert [notice.replace("t.xlsx[Sheet]", "t.csv") for notice in heard] == from_text


def test_an_error_names_the_sheet_and_its_row(table):
    rows = [[], ["note", "x"], ["two\nlines", 1], ["b", 2], ["c", "soon"]]
    with pytest.raises(NetcliError, match=r't\.xlsx\[Sheet\]:5: column "x" holds "soon"'):
        numbers(table(workbook(rows), expecting("x"), name="t.xlsx"), [1])


def test_error_cells_are_blanks_with_a_notice(table):
    with notices() as heard:
        source = table(workbook([*TABLE, ["#DIV/0!", "b"], [4, "#REF!"]]))
    assert (numbers(source, [0])[3:], labels(source, 1)[3:]) == ([[None], [4]], ["b", ""])
    assert '2 error cells as missing values, the first in row 5 ("#DIV/0!")' in heard[0]


def test_choosing_a_sheet(cli):
    book = openpyxl.Workbook()
    for title, value in [("Lookup", 9), ("March", 1), ("April", 2)]:
        book.create_sheet(title).append(["x"])
        book[title].append([value])
        book["Lookup"].sheet_state = "hidden"
        book.save(f"{title}.xlsx")
    write("s.yaml", {"input": {"columns": ["x"], "shape": [1]}, "layers": ["relu"]})
    assert json.loads(cli("run s.yaml March.xlsx --keep x --format jsonl").stdout)["x"] == 1
    assert '"March", "April" with --sheet' in cli.error("run s.yaml April.xlsx")
    assert cli.rows("run s.yaml April.xlsx --sheet april --keep x")[0]["x"] == "2"
    assert 'Did you mean "April"?' in cli.error("run s.yaml April.xlsx --sheet Aprl")


def test_opendocument():
    rows = [[ODS_HEADER], ['office:value-type="percentage" office:value="0.125">']]
    assert numbers(from_pipe(ods(rows))) == [[0.125]]


@pytest.mark.parametrize("write_cells", [xlsx, xlsb, xls, short_xls])
@pytest.mark.parametrize(
    ("format", "shown"),
    [
        ("00000", ["00035", "123456"]),
        (r"000\-00", ["000-35", "1234-56"]),
        ('"ID-"0000', ["ID-0035", "ID-123456"]),
        ("0.00", ["35", "123456"]),
        ('00" kg"', ["35", "123456"]),
    ],
)
def test_a_code_is_read_as_it_is_shown(table, write_cells, format, shown):
    source = table(write_cells({(1, 1): "zip", (2, 1): 35, (3, 1): 123_456}, format), header=True)
    assert labels(source) == shown


def test_a_code_in_opendocument(table):
    code = 'table:number-columns-repeated="2" office:value-type="float" office:value="35">'
    rows = [[ODS_HEADER] * 2, [f"{code}<text:p>00035</text:p>"], [f"{code}<text:p>35.0</text:p>"]]
    assert texts(table(ods(rows))) == [["00035", "00035"], ["35", "35"]]


@pytest.mark.parametrize("trained_on", ["t.xlsx", "t.csv", "bare.csv"])
def test_a_workbook_of_codes_gets_the_predictions_of_its_csv(cli, trained_on):
    rows = [([35, 7, 9001][at % 3], at % 3) for at in range(30)]
    cells = {(at, 0): code for at, (code, _) in enumerate(rows, 1)}
    cells |= {(at, 1): str(y) for at, (_, y) in enumerate(rows, 1)} | {(0, 0): "zip", (0, 1): "y"}
    Path("t.xlsx").write_bytes(xlsx(cells, "00000"))
    write("t.csv", "zip,y\n" + "".join(f"{code:05},{y}\n" for code, y in rows))
    write("bare.csv", "zip,y\n" + "".join(f"{code},{y}\n" for code, y in rows))
    input = {"columns": "zip", "encoder": "class"}
    write("s.yaml", {"input": input, "layers": ["linear"], "output": {"target": "y"}})
    cli(f"train s.yaml {trained_on} --epochs 2")
    same, other = ("bare.csv", "t.csv") if trained_on == "bare.csv" else ("t.csv", "bare.csv")
    predictions = cli.rows("run s.safetensors t.xlsx --strict")
    assert predictions == cli.rows(f"run s.safetensors {same} --strict")
    assert len({row["prediction"] for row in predictions}) == 3
    assert "unseen" in cli(f"run s.safetensors {other}").stderr


@pytest.mark.parametrize(
    ("write_cells", "far", "name"),
    [
        (xlsx, (1_048_575, 94), "CQ1048576"),
        (xlsx, (200, 16_383), "XFD201"),
        (xlsb, (1_048_575, 94), "CQ1048576"),
        (xls, (65_535, 255), "IV65536"),
    ],
)
def test_a_far_cell_is_named_before_the_sheet_is_loaded(table, write_cells, far, name):
    with pytest.raises(NetcliError, match=rf"\[Sheet\]: cell {name} stretches this sheet"):
        table(write_cells({(0, 0): "x", (1, 0): 1, (2, 0): 2, far: 3}))


def test_formatting_far_from_the_table_is_harmless(table):
    assert numbers(table(xlsx({(0, 0): "x", (1, 0): 1, (900_000, 90): None}, "0.0"))) == [[1]]


def test_repeats_in_opendocument_are_bounded_unless_empty(table):
    wide, long = 'table:number-columns-repeated="90"', 'table:number-rows-repeated="1048570"'
    one = 'office:value-type="float" office:value="1">'
    assert numbers(table(ods([[ODS_HEADER], [one], [f"{wide}>"]], last=long))) == [[1]]
    with pytest.raises(NetcliError, match="cell CL1048570 stretches"):
        table(ods([[f"{wide} {one}"]], last=long))
    with pytest.raises(NetcliError, match="cell A1048570 stretches"):
        table(ods([[f'office:value-type="string"><text:p>{"a" * 3000}</text:p>']], last=long))


def test_a_padded_part_is_refused(table):
    padded = edited(workbook(TABLE), "<sheetData>", "<sheetData>" + " " * (33 << 20))
    with pytest.raises(NetcliError, match="expands to 33 MB"):
        table(padded)


FORMULAS = workbook([["x", "y"], [0, "=A2*2"], [2, "=A3*2"]])


def with_results(first, second, kind=""):
    data = edited(FORMULAS, r'r="B2"><f>A2\*2</f><v ?(/>|></v>)', f'r="B2"{kind}><f/>{first}')
    return edited(data, r"<f>A3\*2</f><v ?(/>|></v>)", f"<f/>{second}")


@pytest.mark.parametrize(
    ("data", "cell"),
    [
        (FORMULAS, "B2"),
        (with_results("<v>0</v>", "<v>0</v>"), "B2"),
        (with_results("<v>1</v>", ""), "B3"),
        (ods([[ODS_HEADER], ['table:formula="of:=1+1">']]), "A2"),
    ],
    ids=["empty", "zeros", "absent", "ods"],
)
def test_a_formula_that_was_never_calculated_is_refused(table, data, cell):
    with pytest.raises(NetcliError, match=f"cell {cell} was never calculated.*Open and save it"):
        table(data)


def test_a_formula_gives_its_saved_value(table):
    assert numbers(table(with_results("<v>0</v>", "<v>4</v>")), [1]) == [[0], [4]]
    assert numbers(table(with_results("<v/>", "<v>4</v>", ' t="str"')), [1]) == [[None], [4]]
    saved = edited(with_results("<v>0</v>", "<v>0</v>"), 'fullCalcOnLoad="1"', "")
    assert numbers(table(saved), [1]) == [[0], [0]]


@pytest.mark.parametrize("text", ["1.027", "1,027"])
def test_ambiguous_text_among_whole_numbers_is_refused(table, text):
    data = workbook([["units"], [361], [text], [980]])
    with pytest.raises(NetcliError, match=r":3: .*--decimal"):
        numbers(table(data))
    assert numbers(table(data, decimal="." if "," in text else ",")) == [[361], [1027], [980]]


@pytest.mark.parametrize(
    "data", [b"\xd0\xcf\x11\xe0" + bytes(600), workbook([])], ids=["damaged", "empty"]
)
def test_refusals(table, data):
    with pytest.raises(NetcliError, match=r"cannot read this as a workbook|no rows"):
        table(data, name="t.xls")


@pytest.mark.parametrize("format", ["00000_)", "[Red]00000", "[Color10]00000_ "])
def test_padding_and_colour_leave_a_code_as_it_is(table, format):
    assert labels(table(xlsx({(0, 0): "zip", (1, 0): 35}, format), header=True), 0) == ["00035"]


def test_a_long_shared_string_in_many_cells_is_refused(table):
    def book(rows):
        cells = xlsx({(row, 0): 0 for row in range(rows)})
        with zipfile.ZipFile(file := io.BytesIO(edited(cells, 't="n"', 't="s"')), "a") as archive:
            archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
        return file.getvalue()

    assert len(texts(table(book(20), header=False))) == 20
    with pytest.raises(NetcliError, match="long texts repeat to 85 MB"):
        table(book(3000), header=False)


@pytest.mark.parametrize("suffix", ["xls", "xlsx", "ods"])
def test_a_workbook_with_a_password_is_refused(table, suffix):
    begin, password = struct.pack("<4H12x", 0x809, 16, 0x600, 5), struct.pack("<3H", 0x2F, 2, 1)
    manifest = "<manifest><file-entry><encryption-data/></file-entry></manifest>"
    files = {
        "xls": compound_file(begin + password),
        "xlsx": compound_file(bytes(4096), "EncryptedPackage"),
        "ods": zipped({"META-INF/manifest.xml": manifest, "content.xml": bytes(range(256))}),
    }
    with pytest.raises(NetcliError, match="this workbook has a password"):
        table(files[suffix], name=f"t.{suffix}")
