"""A folder of pictures as a table of paths and, from the sub-folders' names, labels."""

from collections.abc import Iterator
from pathlib import Path

from netcli.data.images import IMAGE_SUFFIXES
from netcli.data.memory import from_columns
from netcli.data.source import Source
from netcli.errors import NetcliError, counted, listed
from netcli.notices import notify


def open_image_folder(path: Path) -> Source:
    """The columns `image` and, if there are sub-folders, `label`. One file gives one row."""
    folder, pictures = (path.parent, [Path(path.name)]) if path.is_file() else (path, _find(path))
    columns = {"image": [picture.as_posix() for picture in pictures]}
    labels = [picture.parts[0] if len(picture.parts) > 1 else "" for picture in pictures]
    if any(labels):
        columns["label"] = labels
    source = from_columns(columns, str(path))
    source.folder = folder
    return source


def _find(folder: Path) -> list[Path]:
    try:
        files = [file.relative_to(folder) for file in _walk(folder, frozenset())]
    except OSError as error:
        message = f"cannot read this folder: {error.strerror}. Check the path and its permissions."
        raise NetcliError(message, str(error.filename)) from error
    pictures = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not pictures:
        message = f"this folder holds no pictures. Their names end in {listed(IMAGE_SUFFIXES)}."
        raise NetcliError(message, str(folder))
    if others := [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]:
        skipped = counted(len(others), "file")
        notify(f"{folder}: skipped {skipped} not named as a picture: {listed(others, 3)}.")
    return pictures


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """The visible files in sorted order. Links are followed, unless they lead in a circle."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        else:
            yield entry
