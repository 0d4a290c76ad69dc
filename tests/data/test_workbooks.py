import datetime
import io
import json
import zipfile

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
    source.presume_decimal_marks({0: ","})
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
    assert '2 error cells as blank, the first in row 5 ("#DIV/0!")' in heard[0]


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
    spaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"'
        for n in ("office", "table", "text")
    )
    cells = [
        'office:value-type="string"><text:p>x</text:p>',
        'office:value-type="percentage" office:value="0.125">',
    ]
    rows = "".join(
        f"<table:table-row><table:table-cell {cell}</table:table-cell></table:table-row>"
        for cell in cells
    )
    body = f'<office:body><office:spreadsheet><table:table table:name="A">{rows}</table:table></office:spreadsheet></office:body>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml", f"<office:document-content {spaces}>{body}</office:document-content>"
        )
    assert numbers(from_pipe(file.getvalue())) == [[0.125]]


@pytest.mark.parametrize(
    "data", [b"\xd0\xcf\x11\xe0" + bytes(600), workbook([])], ids=["damaged", "empty"]
)
def test_refusals(table, data):
    with pytest.raises(NetcliError, match=r"cannot read this as a workbook|no rows"):
        table(data, name="t.xls")
