"""The bytes of small workbooks. `cells` maps a row and a column, from 0, to a value."""

import io
import re
import struct
import zipfile
from functools import partial

import openpyxl

ODS_HEADER = 'office:value-type="string"><text:p>x</text:p>'


def xlsx(cells, format="General"):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for (row, column), value in cells.items():
        book.active.cell(row + 1, column + 1, value).number_format = format
    book.save(file)
    return file.getvalue()


def xls(cells, format="General", padded=4096):
    def record(kind, content=b""):
        return struct.pack("<HH", kind, len(content)) + content

    def text(value):
        return struct.pack("<HB", len(value), 0) + value.encode()

    def globals_(sheet_start):
        return b"".join(
            [
                record(0x809, struct.pack("<HH12x", 0x600, 5)),
                record(0x41E, struct.pack("<H", 164) + text(format)),
                *(record(0xE0, struct.pack("<HH16x", 0, number)) for number in (0, 164)),
                record(0x85, struct.pack("<IHBB", sheet_start, 0, 5, 0) + b"Sheet"),
                record(0x0A),
            ]
        )

    book = globals_(len(globals_(0))) + record(0x809, struct.pack("<HH12x", 0x600, 16))
    for place, value in sorted(cells.items()):
        is_text = isinstance(value, str)
        content = text(value) if is_text else struct.pack("<d", value)
        book += record(0x204 if is_text else 0x203, struct.pack("<3H", *place, 1) + content)
    return compound_file((book + record(0x0A)).ljust(padded, b"\0"))


short_xls = partial(xls, padded=0)


def compound_file(book, stream="Workbook"):
    """Sector 0 is the table, 1 the directory, 2 to 9 the workbook, and 10 a short one's table."""

    def entry(name, kind, child, start, size):
        fields = name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, -1, -1, child, start, size
        return struct.pack("<64sHBB3i36xiQ", *fields)

    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H6x10i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, 10, 1, -2, 0, 0
    )
    table = struct.pack("<11i", -3, -2, *range(3, 10), -2, -2)
    short_table = struct.pack("<64i", *range(1, 64), -2)
    root, start = ((2, 4096), 0) if len(book) < 4096 else ((-2, 0), 2)
    directory = entry("Root Entry", 5, 1, *root) + entry(stream, 2, -1, start, len(book))
    first = header.ljust(512, b"\xff") + table.ljust(512, b"\xff") + directory + bytes(256)
    return first + book.ljust(4096, b"\0") + short_table.ljust(512, b"\xff")


def xlsb(cells, format="General"):
    def record(kind, content=b""):
        head = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
        return bytes([*head, len(content)]) + content

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(129) + record(148, bytes(16)) + record(145)
    for (row, column), value in sorted(cells.items()):
        kind, content = (
            (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
        )
        sheet += record(0, struct.pack("<I13x", row))
        sheet += record(kind, struct.pack("<II", column, 1) + content)
    styles = [
        record(615, struct.pack("<I", 1)),
        record(44, struct.pack("<H", 164) + text(format)),
        record(617, struct.pack("<I", 2)),
        *(record(47, struct.pack("<HH12x", 0, number)) for number in (0, 164)),
    ]
    listed = record(156, struct.pack("<II", 0, 1) + text("rId1") + text("Sheet"))
    link = '<Relationship Id="rId1" Type="worksheet" Target="worksheets/sheet1.bin"/>'
    root = '<Relationship Id="rId1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument" Target="xl/workbook.bin"/>'
    return zipped(
        {
            "_rels/.rels": f"<Relationships>{root}</Relationships>",
            "xl/workbook.bin": listed + record(144) + record(132),
            "xl/_rels/workbook.bin.rels": f"<Relationships>{link}</Relationships>",
            "xl/styles.bin": b"".join(styles),
            "xl/worksheets/sheet1.bin": sheet + record(146) + record(130),
        }
    )


def ods(rows, last=""):
    """Each cell is its attributes, `>` and its content. `last` has the last row's attributes."""
    spaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"'
        for n in ("office", "table", "text")
    )
    table = "".join(
        f"<table:table-row {last if at == len(rows) else ''}>"
        + "".join(f"<table:table-cell {cell}</table:table-cell>" for cell in cells)
        + "</table:table-row>"
        for at, cells in enumerate(rows, 1)
    )
    body = f'<office:body><office:spreadsheet><table:table table:name="A">{table}</table:table></office:spreadsheet></office:body>'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}>{body}</office:document-content>",
        }
    )


def edited(data, pattern, replacement):
    """With a pattern replaced, which must occur in the workbook's XML."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(re.search(pattern, part) for part in parts.values())
    return zipped({name: re.sub(pattern, replacement, part) for name, part in parts.items()})


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()
