"""The bytes of a pipe or a terminal, and when its writer pauses."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO

# Seconds that a chunk may take to fill: long enough for bulk data, which then always comes in the
# same chunks, and after a pause short enough for a writer that waits for each answer.
_PATIENCE, _PATIENCE_AFTER_PAUSE = 0.1, 0.001
_PIECES_AHEAD = 32


def pipe_chunks(file: IO[bytes], size: int) -> Iterator[tuple[bytes, bool]]:
    """Chunks of `size` bytes, or of fewer if the writer pauses, each with whether it did."""
    pending, is_paused = bytearray(), False
    # What Python has buffered comes first. A terminal tells of its end only once.
    if not file.isatty():
        pending += getattr(file, "read1", file.read)(size) or b""
    reader = _Reader(os.dup(file.fileno()), size)
    reader.start()
    try:
        is_idle = not pending
        while True:
            piece = reader.piece(None) if is_idle else None
            pending += piece or b""
            deadline = time.monotonic() + (_PATIENCE_AFTER_PAUSE if is_paused else _PATIENCE)
            while piece != b"" and len(pending) < size:
                if (piece := reader.piece(max(deadline - time.monotonic(), 0))) is None:
                    break
                pending += piece
            is_idle = is_paused = piece is None and len(pending) < size
            yield bytes(pending[:size]), is_paused
            del pending[:size]
            if piece == b"":
                return
    finally:
        reader.stop()


class _Reader(threading.Thread):
    """Only a thread can wait for a pipe with a time limit on every system. It owns `descriptor`."""

    def __init__(self, descriptor: int, size: int) -> None:
        super().__init__(daemon=True)
        self._descriptor, self._size, self._is_wanted = descriptor, size, True
        self._pieces: SimpleQueue[bytes | OSError] = SimpleQueue()
        self._room = threading.Semaphore(_PIECES_AHEAD)

    def piece(self, seconds: float | None) -> bytes | None:
        """The next bytes, which are empty at the end. None if there are none in time."""
        try:
            piece = self._pieces.get(timeout=seconds)
        except Empty:
            return None
        if isinstance(piece, OSError):
            raise piece
        self._room.release()
        return piece

    def stop(self) -> None:
        self._is_wanted = False
        self._room.release()

    def run(self) -> None:
        try:
            piece = None
            while piece != b"" and self._room.acquire() and self._is_wanted:
                self._pieces.put(piece := self._read())
        except OSError as error:
            self._pieces.put(error)
        finally:
            os.close(self._descriptor)

    def _read(self) -> bytes:
        while True:
            with suppress(BlockingIOError):  # Another program has made the pipe non-blocking.
                return os.read(self._descriptor, self._size)
            import select

            select.select([self._descriptor], [], [])
