"""Image and sound files: telling them apart, and finding the one that a table's cell names."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from netcli.data.images import HEIC_SUFFIXES, IMAGE_SUFFIXES, is_image_file
from netcli.data.sounds import SOUND_SUFFIXES, is_sound_file
from netcli.errors import NetcliError, listed, printable, quoted, shell_command

Medium = Literal["image", "audio"]

MEDIA: tuple[Medium, ...] = ("image", "audio")
_BY_SUFFIX: dict[str, Medium] = {
    **dict.fromkeys(IMAGE_SUFFIXES + HEIC_SUFFIXES, "image"),
    **dict.fromkeys(SOUND_SUFFIXES, "audio"),
}
_MAX_NEARBY_FOLDERS = 100


def medium_of(file: Path | str | bytes) -> Medium | None:
    """Tell an image from a sound by the suffix of a name, or by the start of a file's bytes."""
    if isinstance(file, bytes):
        return "image" if is_image_file(file) else "audio" if is_sound_file(file) else None
    return _BY_SUFFIX.get(os.path.splitext(file)[1].lower())  # noqa: PTH122 (Path is slow)


def is_media_bytes(cell: object) -> bool:
    """Tell whether a cell holds the bytes of an image file or a sound file."""
    return isinstance(cell, bytes) and medium_of(cell) is not None


class FileFinder:
    """Resolves the names in cells to files. It lists a folder once, when a name first needs it."""

    def __init__(self) -> None:
        self._stems: dict[Path, dict[tuple[Medium, str], list[str]]] = {}
        self._flag, self._is_inherited = "--folder", False
        self._conflict: str | None = None  # The verdict of `require_unambiguous`, once it has one.

    def serve_second_table(self, flag: str, *, is_inherited: bool) -> None:
        """Name the flag for this table's folder, which it may inherit from the first table."""
        self._flag, self._is_inherited = flag, is_inherited

    def candidates(self, folder: Path, cell: str, medium: Medium) -> list[Path]:
        """List the files that fit a name, which may lack its extension and its leading zeros."""
        path = literal_path(folder, cell)
        if os.path.isfile(path):  # noqa: PTH113 (is_file raises on a long name)
            return [path] if medium_of(path) in (medium, None) else []
        stems = self.stems(path.parent)
        # One missing value turns a data frame's 7 into 7.0.
        names = stems.get((medium, path.name)) or stems.get((medium, path.name.removesuffix(".0")))
        return [path.parent / name for name in names or ()]

    def find(self, folder: Path, cell: str, medium: Medium, namesake: Path | None) -> Path:
        """Return the one file that fits a name, or else raise an error that says what to do.

        Unless the name is a path in `folder`, the folder that is named like its table comes first.
        """
        path = literal_path(folder, cell)
        if os.path.isfile(path):  # noqa: PTH113
            return path
        found = self.candidates(namesake, cell, medium) if namesake else []
        if len(found := found or self.candidates(folder, cell, medium)) == 1:
            return found[0]
        if found:
            raise NetcliError(
                f"{listed(sorted(file.name for file in found))} all fit the name {quoted(cell)}. "
                "Keep one of them, or write the name in full.",
                printable(str(found[0].parent)),
            )
        flags = [
            shell_command(self._flag, other)
            for other in nearby_folders(folder, folder.parent)
            if self.candidates(other, cell, medium)
        ]
        fix = f"pass {' or '.join(flags[:3])}" if flags else f"name its folder with {self._flag}"
        message = f"there is no such {medium} file. Check the path, or {printable(fix)}."
        raise NetcliError(message, printable(str(path)))

    def require_unambiguous(
        self, file: Path, cell: str, medium: Medium, folder: Path, table: Path
    ) -> None:
        """Refuse a stated folder that may be another table's, if this name fits elsewhere too.

        The first name decides, since the table's true folder would hold all of its names.
        """
        if self._conflict is None:
            if self._is_inherited:
                others = [table.parent, *nearby_folders(table.parent, folder.parent)]
            else:
                others = _counterparts(folder, table) if table.suffix else []  # Or it is no file.
            rivals = [
                other
                for other in others
                if not all(map(file.samefile, self.candidates(other, cell, medium)))
            ]
            choices = [*rivals[:3], folder] if self._is_inherited else rivals
            flags = " or ".join(shell_command(self._flag, choice) for choice in choices)
            self._conflict = ""
            if rivals:
                self._conflict = (
                    f"{quoted(folder)} may be another table's folder, since {quoted(cell)} names a "
                    f"file in {quoted(rivals[0])} too. Pass {printable(flags)}."
                )
        if self._conflict:
            raise NetcliError(self._conflict)

    def stems(self, folder: Path) -> dict[tuple[Medium, str], list[str]]:
        """Index a folder's images and sounds by their stems, and numbered ones by number too."""
        if folder not in self._stems:
            stems = defaultdict(list)
            with suppress(OSError, ValueError):
                for name in os.listdir(folder):  # noqa: PTH208 (Path is slow)
                    if medium := medium_of(name):
                        stem = name.rpartition(".")[0]
                        for key in {stem, re.sub(r"^0+(?=\d+$)", "", stem)}:
                            stems[medium, key].append(name)
            self._stems[folder] = dict(stems)
        return self._stems[folder]


def literal_path(folder: Path, cell: str) -> Path:
    """Resolve a path in a cell. A backslash separates folders, unless a real name has one."""
    if "\\" in cell and not os.path.exists(folder / cell):  # noqa: PTH110 (exists raises on a long name)
        cell = cell.replace("\\", "/")
    return folder / cell


def nearby_folders(*roots: Path) -> list[Path]:
    """List the first few folders one or two levels below these, the nearest first."""
    children = [child for root in dict.fromkeys(roots) for child in _sub_folders(root)]
    grandchildren = (inner for child in children for inner in _sub_folders(child))
    near = dict.fromkeys([*children, *islice(grandchildren, _MAX_NEARBY_FOLDERS)])
    return list(near)[:_MAX_NEARBY_FOLDERS]


def _counterparts(folder: Path, table: Path) -> list[Path]:
    """Rename a folder that is named after another table: train_images/ gives test_images/."""
    own, tail = table.name.partition(".")[0], Path(*folder.parts[-2:])
    others = {x.name.partition(".")[0] for x in table.parent.glob(f"*{glob.escape(table.suffix)}")}
    names = [name for name in sorted(others - {own, ""}) if name in str(tail)]
    return [folder.parent.parent / str(tail).replace(name, own) for name in names]


def _sub_folders(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if entry.is_dir())
        yield from (folder / name for name in names if not name.startswith((".", "__")))
