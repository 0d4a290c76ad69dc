"""List the files that a folder or a glob stands for, judging by their names alone."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from netcli.data.formats import DATA_SUFFIXES, format_suffix
from netcli.data.media import MEDIA, Medium, medium_of
from netcli.errors import NetcliError

# The first of these that some file has tells the tables from the notes beside them.
_TABLE_SUFFIXES = (DATA_SUFFIXES, (".json", ".txt", ".dat"), ("",))
_TEXTS_PER_OTHER_FILE = 2
_NOTES = re.compile(r"(?:readme|licen[cs]e|copying|notice)\b", re.IGNORECASE)


class Listing(NamedTuple):
    """The chosen and the skipped files below `folder`, as relative paths in order of name."""

    folder: Path
    files: list[Path]
    skipped: list[Path]

    @property
    def medium(self) -> Medium | None:
        """The medium of its files, if they are all images or all sounds."""
        media = set(map(medium_of, self.files))
        return media.pop() if len(media) == 1 else None

    @property
    def holds_texts(self) -> bool:
        return bool(self.files) and all(map(is_text_name, self.files))


def is_folder_or_glob(data: Path) -> bool:
    """Tell whether a path is a folder or a glob. An existing file is never a glob."""
    if str(data) != "-" and os.path.isdir(data):  # noqa: PTH112 (is_dir raises on a long name)
        return True
    return glob.has_magic(str(data)) and not os.path.lexists(data)


def list_files(data: Path) -> Listing:
    """List the files of a folder or a glob."""
    try:
        return _list_folder(data) if data.is_dir() else _list_matches(data)
    except OSError as error:
        message = f"cannot read this folder: {error.strerror}. Check the path and its permissions."
        raise NetcliError(message, str(error.filename)) from error


def files_read(data: Path) -> list[Path]:
    """List every file that reading `data` would open."""
    if is_folder_or_glob(data):
        with suppress(NetcliError):  # Reading it will say why.
            listing = list_files(data)
            return [listing.folder / file for file in listing.files]
    return [data]


def would_read(data: Path, output: Path) -> bool:
    """Tell whether `output` is, or once written would be, among the files of a folder or glob."""
    if not is_folder_or_glob(data):
        return False
    folder, pattern = _split_glob(data)
    real, root = Path(os.path.realpath(output)), Path(os.path.realpath(folder))
    if root not in real.parents:
        return False
    file = real.relative_to(root)
    if pattern.parts:
        matched = (parent for parent in file.parents if _matches(parent.parts, pattern.parts))
        return _matches(file.parts, pattern.parts) or any(
            would_read(folder / parent, output) for parent in matched
        )
    with suppress(OSError):
        return bool(medium_of(file)) or file in choose_files([file, *_visible_files(folder)])
    return False


def choose_files(files: Sequence[Path], *, any_depth: bool = False) -> list[Path]:
    """Choose a folder's images, its sounds, its tables, or the texts in its sub-folders."""
    media = max(([file for file in files if medium_of(file) == kind] for kind in MEDIA), key=len)
    near = [
        file
        for file in files
        if any_depth or not is_in_class_folder(file)
        if not is_system_file(file) and not _NOTES.match(file.name)
    ]
    tables: list[Path] = []
    for suffixes in (DATA_SUFFIXES,) if media else _TABLE_SUFFIXES:
        tables = tables or [file for file in near if format_suffix(file.name) in suffixes]
    chosen = tables if len(tables) > len(media) else media
    texts = [file for file in files if is_text_name(file) and is_in_class_folder(file)]
    # Each image may have a text of annotations, and a corpus may have a few lists at its top.
    is_corpus = not any_depth and len(texts) > _TEXTS_PER_OTHER_FILE * len(chosen)
    return texts if is_corpus else chosen


def is_system_file(file: Path) -> bool:
    """Tell whether a file is hidden, a lock, a thumbnail cache or a marker like `_SUCCESS`."""
    if any(part.startswith((".", "~$")) or part == "__MACOSX" for part in file.parts):
        return True
    return file.name in ("Thumbs.db", "desktop.ini") or (file.name[:1] == "_" and not file.suffix)


def is_text_name(file: Path) -> bool:
    return file.suffix.lower() == ".txt"


def is_in_class_folder(file: Path) -> bool:
    """Tell whether a relative path has a folder that is no partition, such as `year=2024`."""
    return any("=" not in folder for folder in file.parts[:-1])


def _list_folder(folder: Path) -> Listing:
    files = _visible_files(folder)
    chosen = dict.fromkeys(choose_files(files))
    return Listing(folder, list(chosen), [file for file in files if file not in chosen])


def _visible_files(folder: Path) -> list[Path]:
    files = (file.relative_to(folder) for file in _walk(folder, frozenset()))
    return [file for file in files if not is_system_file(file)]


def _list_matches(data: Path) -> Listing:
    """List the files that a glob matches, and those in any folders that it matches."""
    folder, pattern = _split_glob(data)
    found = set[Path]()
    for match in map(Path, glob.glob(str(pattern), root_dir=folder, recursive=True)):  # noqa: PTH207
        if (folder / match).is_dir():
            found.update(match / file for file in _list_folder(folder / match).files)
        elif not is_system_file(Path(match.name)):
            found.add(match)
    return Listing(folder, sorted(found, key=lambda file: file.parts), [])


def _split_glob(data: Path) -> tuple[Path, Path]:
    """Split a glob into its existing leading folders, which may hold brackets, and the rest."""
    folder = [Path(), *takewhile(os.path.isdir, [*reversed(data.parents), data])][-1]
    return folder, data.relative_to(folder)


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Tell whether a path's parts match a glob's, where `**` stands for any number of folders."""
    if not names or not patterns:
        return not names and not patterns
    if patterns[0] == "**":
        rest = patterns[1:] or ["*"]
        return any(_matches(names[skipped:], rest) for skipped in range(len(names)))
    return fnmatch(names[0], patterns[0]) and _matches(names[1:], patterns[1:])


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the visible files in order of name, following symbolic links except in a cycle."""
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
