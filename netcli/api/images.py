"""A net's answers as images."""

import io
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from netcli.api.output_kinds import ANSWERS
from netcli.api.outputs import Destination, Reads, require_unread
from netcli.arrays import Array
from netcli.data.images import save_image
from netcli.errors import NetcliError
from netcli.notices import notify, refusing_notices
from netcli.system.files import require_writable


def image_file(pixels: Array, suffix: str) -> bytes:
    file = io.BytesIO()
    save_image(file, pixels, suffix)
    return file.getvalue()


class ImageFolder:
    """A folder of PNG files named by row, from 000001.png. It is made if it is missing."""

    def __init__(self, path: Path, reads: Reads, force: bool) -> None:
        self.path, self._force = path, force
        if path.exists() and not path.is_dir():
            raise NetcliError("this is a file, not a folder. Choose another name.", str(path))
        require_writable(self._file(1) if path.exists() else path)
        # One look at the inputs for all of the names, since there may be many of both.
        require_unread([self._file(1), *path.glob("[0-9]" * 6 + "*.png")], reads)

    def write(self, images: Iterable[bytes], strict: bool) -> None:
        """None is put in place until all are computed, and none if any name is taken."""
        import tempfile

        with tempfile.TemporaryFile() as held:
            with refusing_notices(strict):
                ends = list(accumulate(map(held.write, images), initial=0))
            self.path.mkdir(exist_ok=True)
            outputs = {row: self._output(row) for row in range(1, len(ends))}
            # A protected file is only compared, so a refusal comes before the first change.
            for row in sorted(outputs, key=lambda row: not outputs[row].is_protected):
                held.seek(ends[row - 1])
                outputs[row].write(held.read(ends[row] - ends[row - 1]))
        if (left_over := self._file(len(ends))).exists():
            notify(f"{left_over} and any images after it are not from this run.")

    def _output(self, row: int) -> Destination:
        return Destination(self._file(row), ANSWERS, force=self._force)

    def _file(self, row: int) -> Path:
        return self.path / f"{row:06}.png"
