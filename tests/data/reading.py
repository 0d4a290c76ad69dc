"""Open bytes as a source, from a file or a real pipe, and read whole columns from it."""

import io
import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from netcli.data.opening import open_source
from netcli.data.source import Expected, ExpectedColumn, ReadOptions
from netcli.notices import listening


def expecting(*names, layouts=()):
    """Each layout is a string with n for a number column and t for a text column."""
    kinds = {"n": "number", "t": "text"}
    return Expected(
        [ExpectedColumn(name) for name in names],
        [[ExpectedColumn(kind=kinds[letter]) for letter in layout] for layout in layouts],
    )


def from_file(folder, data, expected=None, *, name="t.csv", rereadable=False, **options):
    path = folder / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return open_source(path, ReadOptions(**options), expected or Expected(), rereadable=rereadable)


def from_pipe(data, expected=None, *, rereadable=False, **options):
    if os.name != "posix":
        pytest.skip("this names a pipe by /dev/fd")
    reader, writer = os.pipe()

    def feed():
        with suppress(BrokenPipeError), os.fdopen(writer, "wb") as stream:
            stream.write(data.encode() if isinstance(data, str) else data)

    threading.Thread(target=feed, daemon=True).start()
    try:
        path, expected = Path(f"/dev/fd/{reader}"), expected or Expected()
        return open_source(path, ReadOptions(**options), expected, rereadable=rereadable)
    finally:
        os.close(reader)


def batches(source):
    return source.batches(range(source.width))


def numbers(source, columns=None):
    """Rows of numbers, with None for missing."""
    columns = list(range(source.width)) if columns is None else columns
    rows = [row for batch in source.batches(columns) for row in batch.numbers(columns).tolist()]
    return [[None if np.isnan(value) else value for value in row] for row in rows]


def texts(source):
    columns = range(source.width)
    return [
        list(row)
        for batch in batches(source)
        for row in zip(*map(batch.texts, columns), strict=True)
    ]


def labels(source, column=0):
    found = [batch.labels(column) for batch in source.batches([column])]
    return [names[code] for codes, names in found for code in codes]


def dates(source, column=0, format=None, usual=None):
    """ISO texts in UTC, and the order of day and month."""
    found = [batch.dates(column, format, usual) for batch in source.batches([column])]
    seconds = np.concatenate([part.seconds for part in found])
    moments = [None if np.isnan(s) else str(np.datetime64(int(s), "s")) for s in seconds]
    return moments, found[-1].order


@contextmanager
def notices():
    heard = []
    with listening(heard.append):
        yield heard


def workbook(rows):
    """The bytes of an XLSX file with one sheet."""
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()
