"""A folder of images, sounds or texts as a table, with its sub-folders' names as labels."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from netcli.data.formats.listing import Listing
from netcli.data.limits import MAX_ROW_BYTES
from netcli.data.memory import TableSource
from netcli.data.source import Batch
from netcli.data.streams import reading_file
from netcli.errors import NetcliError, counted, listed, printable, quoted, shell_command
from netcli.notices import notify

_SKIPPED = {
    "image": "not named as an image",
    "audio": "not named as a sound",
    "text": "other than the .txt files of the classes",
}
_TRAINING = r"(?i)(?:.*[_ -])?train(?:ing)?(?:[_ -]?(?:set|data|images))?"
_VALIDATION = r"(?i)(?:.*[_ -])?(?:val(?:id(?:ation)?)?|dev|eval)(?:[_ -]?(?:set|data|images))?"
_TEST = r"(?i)(?:.*[_ -])?test(?:ing)?(?:[_ -]?(?:set|data|images))?"


class ClassFolder(TableSource):
    """A table with the column `image`, `audio` or `text` and, if there are sub-folders, `label`.

    The first two hold paths. Texts are read whole, and have their paths in a last column, `file`.
    """

    folder: Path

    def __init__(self, listing: Listing, name: str, encoding: str) -> None:
        self.kind = listing.medium or "text"
        paths = [file.as_posix() for file in listing.files]
        labels = [file.parts[0] if len(file.parts) > 1 else "" for file in listing.files]
        columns: dict[str, list[str]] = {self.kind: paths}
        if any(labels):
            columns["label"] = labels
        if self.kind == "text":
            texts = [_read_text(listing.folder / file, encoding) for file in listing.files]
            columns |= {"text": texts, "file": paths}
            self.id_columns = [len(columns) - 1]
        super().__init__(list(columns.values()), list(columns), name)
        self.path_column = "file" if self.kind == "text" else self.kind
        self.cell_shapes = [()] * len(columns)  # Even if a text looks like a list.
        self.folder, self._labels = listing.folder, list(dict.fromkeys(filter(None, labels)))
        self._nested = {file.parts[0] for file in listing.files if len(file.parts) > 2}
        if listing.skipped:
            skipped, names = counted(len(listing.skipped), "file"), listed(listing.skipped, 3)
            notify(f"{name}: skipped {skipped} {_SKIPPED[self.kind]}: {names}.")

    def _read_batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        if 1 in columns:
            self._refuse_splits()
        return super()._read_batches(columns)

    def _refuse_splits(self) -> None:
        """Refuse folders that are splits: `train` is a class beside `bus`, but not beside `val`."""
        training, validation, test = (
            [label for label in self._labels if re.fullmatch(pattern, label)]
            for pattern in (_TRAINING, _VALIDATION, _TEST)
        )
        evaluation = validation + test
        is_all_splits = len(training + evaluation) == len(self._labels)
        if not training or not (is_all_splits or (evaluation and training[0] in self._nested)):
            return
        first, *others = (shell_command(self.folder / part) for part in training[:1] + evaluation)
        fix = f"Give {first}" + (f", with --validation {others[0]}" if others else "")
        if training[0] not in self._nested:
            fix = f"Sort the files into a folder for each class, inside each of those. {fix}"
        message = f"the folders {listed(self._labels)} are parts of a data set, not classes."
        raise NetcliError(f"{message} {fix}.", self.name)


def _read_text(path: Path, encoding: str) -> str:
    """Read one document, without a byte order mark, and with its line ends as LF."""
    name = printable(str(path))
    with reading_file(name):
        if not path.is_file() or path.stat().st_size > MAX_ROW_BYTES:
            message = f"a text must be a file of at most {MAX_ROW_BYTES >> 20} MB."
            raise NetcliError(f"{message} Cut it into parts, or remove it.", name)
        try:
            return path.read_text(encoding).removeprefix("\ufeff").strip()
        except (UnicodeError, LookupError):
            message = f"this is not text in {quoted(encoding)}. Name its encoding with --encoding,"
            raise NetcliError(f"{message} such as cp1252 or utf-16.", name) from None
