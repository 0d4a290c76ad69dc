"""What the encoders of images and of sounds share: reading the files of a column."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import ClassVar, TypeVar

from netcli.data.media import Medium
from netcli.data.source import MediaFile
from netcli.errors import MissingExtraError, NetcliError, raise_together
from netcli.features.base import Cells, Encoder
from netcli.system import machine

Result = TypeVar("Result")

_FEW_ROWS, _MAX_ERRORS = 5, 50


class MediaEncoder(Encoder):
    """An encoder whose cells may name files, or hold their bytes."""

    medium: ClassVar[Medium]

    def read_files(
        self,
        cells: Cells,
        read: Callable[[MediaFile], Result],
        store: Callable[[int, Result], None],
    ) -> None:
        """Read each row's file on a thread pool and store it, or report all failures together."""
        from concurrent.futures import ThreadPoolExecutor

        def load(row: int, file: MediaFile | NetcliError) -> None:
            store(row, _read(cells, row, file, read))

        files = self._files(cells)
        head = list(islice(files, _FEW_ROWS))
        errors = [file for file in head if isinstance(file, NetcliError)]
        if len(errors) == _FEW_ROWS:  # The folder is wrong, so every row would repeat this.
            raise errors[0]
        try:
            with ThreadPoolExecutor(machine.cores()) as pool:
                list(pool.map(load, range(cells.batch.rows), chain(head, files)))
        except MissingExtraError:
            raise
        except NetcliError as error:
            raise_together([error, *islice(self._errors(cells, read), _MAX_ERRORS)])

    def _files(self, cells: Cells) -> Iterator[MediaFile | NetcliError]:
        """Yield each row's file, or the reason why it has none."""
        for row, cell in enumerate(cells.batch.file_cells(cells.columns[0])):
            try:
                if not cell:
                    raise cells.error(row, 0, f"is empty. Give the path of an {self.medium} file.")
                yield cells.batch.file(row, cells.columns[0], cell, self.medium)
            except NetcliError as error:
                yield error

    def _errors(self, cells: Cells, read: Callable[[MediaFile], object]) -> Iterator[NetcliError]:
        """Yield an error for each unreadable file of the source, to report all at once."""
        source, columns = cells.source, cells.columns
        for batch in source.batches(columns) if source.rereadable else [cells.batch]:
            others = Cells(source, batch, columns)
            for row, file in enumerate(self._files(others)):
                try:
                    _read(others, row, file, read)
                except NetcliError as error:
                    yield error


def _read(
    cells: Cells, row: int, file: MediaFile | NetcliError, read: Callable[[MediaFile], Result]
) -> Result:
    """Read one file, and name its row in any error."""
    if isinstance(file, NetcliError):
        raise file
    try:
        return read(file)
    except MissingExtraError:
        raise
    except NetcliError as error:
        raise error.within(cells.batch.place(row)) from error
