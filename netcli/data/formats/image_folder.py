"""A folder of images as a table of paths and, from the sub-folders' names, labels."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from netcli.data.formats.listing import Listing
from netcli.data.memory import TableSource
from netcli.data.source import Batch
from netcli.errors import NetcliError, counted, listed, shell_command
from netcli.notices import notify

_TRAINING = r"(?i)(?:.*[_ -])?train(?:ing)?(?:[_ -]?(?:set|data|images))?"
_VALIDATION = r"(?i)(?:.*[_ -])?(?:val(?:id(?:ation)?)?|dev|eval)(?:[_ -]?(?:set|data|images))?"
_TEST = r"(?i)(?:.*[_ -])?test(?:ing)?(?:[_ -]?(?:set|data|images))?"


class ImageFolder(TableSource):
    """A table with the column `image` and, if there are sub-folders, `label`."""

    folder: Path

    def __init__(self, listing: Listing, name: str) -> None:
        columns = {"image": [image.as_posix() for image in listing.files]}
        labels = [image.parts[0] if len(image.parts) > 1 else "" for image in listing.files]
        if any(labels):
            columns["label"] = labels
        super().__init__(list(columns.values()), list(columns), name)
        self.folder, self._labels = listing.folder, list(dict.fromkeys(filter(None, labels)))
        self._nested = {image.parts[0] for image in listing.files if len(image.parts) > 2}
        if listing.skipped:
            skipped = counted(len(listing.skipped), "file")
            names = listed(listing.skipped, 3)
            notify(f"{name}: skipped {skipped} not named as an image: {names}.")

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
            fix = f"Sort the images into a folder for each class, inside each of those. {fix}"
        message = f"the folders {listed(self._labels)} are parts of a data set, not classes."
        raise NetcliError(f"{message} {fix}.", self.name)
