"""Zip files: a workbook, NumPy's arrays, or an archive of one table."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from netcli.data.limits import CHUNK_BYTES
from netcli.data.listing import choose_files, is_bookkeeping
from netcli.data.streams import Stream
from netcli.errors import NetcliError, listed, printable


def zip_kind(stream: Stream) -> str:
    """`workbook`, `npz` or `zip`."""
    with _reading(stream), zipfile.ZipFile(stream.as_file()) as archive:
        names = archive.namelist()
    if "content.xml" in names or any(name.lower().startswith("xl/workbook.") for name in names):
        return "workbook"
    if "[Content_Types].xml" in names:
        message = "this is an Office document, but no workbook. Paste its table into a sheet."
        raise NetcliError(message, stream.name)
    if any(name.endswith("/data.pkl") for name in names):
        raise NetcliError(
            "this is a PyTorch file, and loading one can run code. "
            "Save its tensor with numpy.save.",
            stream.name,
        )
    return "npz" if names and all(name.endswith(".npy") for name in names) else "zip"


def unzip(stream: Stream) -> None:
    """Have the stream give the archive's one table, and take on its name."""
    with _reading(stream):
        archive = zipfile.ZipFile(stream.as_file())
    members = {Path(each.filename): each for each in archive.infolist() if not each.is_dir()}
    visible = [path for path in members if not is_bookkeeping(path)]
    tables = visible if len(visible) == 1 else choose_files(visible, any_depth=True)
    if len(tables) != 1:
        raise NetcliError(
            f"this zip holds {listed(tables or visible, 5) or 'nothing'}, and not one table. "
            "Unpack it, and give one file, or the folder.",
            stream.name,
        )

    def extract(_: Iterator[bytes], name: str) -> Iterator[bytes]:
        with _reading(stream), archive.open(members[tables[0]]) as file:
            for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
                stream.require_unchanged()
                yield chunk

    stream.add_filter(extract)
    stream.name += f"/{printable(tables[0].as_posix())}"


@contextmanager
def _reading(stream: Stream) -> Iterator[None]:
    try:
        yield
    except (NetcliError, MemoryError):
        raise
    except Exception as error:  # Each method of compression has errors of its own.
        stream.require_unchanged()
        cause = "it has a password" if "encrypted" in str(error) else printable(str(error))[:200]
        message = f"cannot read this zip file ({cause}). Copy it again, or unpack it."
        raise NetcliError(message, stream.name) from error
