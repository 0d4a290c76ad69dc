"""The `tokenizer` encoder, which runs a pretrained model's tokenizer."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

import numpy as np

from netcli.arrays import VARYING, Packed, Sizes, Values, offsets_of
from netcli.data.source import CellShape
from netcli.errors import NetcliError, extra, printable
from netcli.features.base import Cells, ColumnNotices, Encoder
from netcli.features.tokens import joined_texts, require_embedding
from netcli.options import Name, Schema, option
from netcli.shapes import Origin, Shape
from netcli.system import machine

_MAX_BYTES = 200_000_000  # Of a tokenizer.json, once it is decompressed.


class Tokenizer(Encoder, type="tokenizer"):
    """Text as the indices that a pretrained net's own tokenizer gives, special tokens included."""

    reads = "text"

    file: Name | None = option(
        "The path of a tokenizer.json, which the model then holds. `pretrained` supplies it.",
        default=None,
    )
    max_length: Annotated[int, Schema(minimum=3, maximum=1_000_000)] = option(
        "A text is cut to this many tokens, with a notice.", default=512
    )

    @staticmethod
    def require_library() -> ModuleType:
        with extra("pretrained"):
            import tokenizers
        return tokenizers

    def defined_in(self, path: Path) -> Self:
        """Return a copy that holds this tokenizer.json, compressed so that it loads quickly."""
        try:
            packed = base64.b64encode(zlib.compress(path.read_bytes())).decode()
            rows = _Backend(_unpacked(packed), self.max_length).vocabulary_size
        except (OSError, ValueError) as error:
            cause = printable(getattr(error, "strerror", None) or str(error))
            message = f"cannot read this tokenizer: {cause}. Give the path of a tokenizer.json."
            raise NetcliError(message, str(path)) from error
        return self.replace(file=None, state={"definition": packed, "rows": rows})

    @property
    def definition(self) -> str:
        """The text of its tokenizer.json, unchanged. The padding and truncation in it go unused."""
        if not self.state:
            raise NetcliError("this tokenizer needs `file`, a tokenizer.json.", self.place())
        return _unpacked(self.state["definition"])

    @cached_property
    def _backend(self) -> "_Backend":
        try:
            return _Backend(self.definition, self.max_length)
        except ValueError as error:
            raise NetcliError(
                f"the installed `tokenizers` cannot read this model's tokenizer: "
                f"{printable(str(error))}. Upgrade that package.",
                self.place(),
            ) from error

    def required_options(self) -> str | None:
        return None if self.state else "`file`"

    def bind(self, columns: Sequence[str], feeds_embedding: bool) -> Self:
        require_embedding(self, feeds_embedding)
        return self.defined_in(self.path(self.file)) if self.file else self

    def for_embedding(self, rows: int) -> Self:
        """Refuse an embedding with fewer rows than the tokenizer has tokens."""
        if rows < self.state.get("rows", 0):
            raise NetcliError(
                f"this tokenizer has {self.state['rows']:,} tokens, but its embedding has "
                f"{rows:,} rows. Raise the embedding's count.",
                self.place(),
            )
        return self

    def constrain_shapes(
        self, shape: Shape, cells: Sequence[CellShape] | None, origin: Origin
    ) -> None:
        shape.fix([VARYING], Origin("the tokenizer gives [varying]", self.place()))

    def encode(self, cells: Cells, sizes: Sizes, notices: ColumnNotices) -> Values:
        texts, most = [text.strip() for text in joined_texts(cells)], self.max_length
        indices, truncated = self._backend.encode(texts)
        notices.count(cells.name(0), truncated, "text", f"cut to the first {most:,} tokens")
        notices.count(cells.name(0), texts.count(""), "text", "left empty")
        steps = np.fromiter(chain.from_iterable(indices), np.int32)
        return Packed(steps, offsets_of(list(map(len, indices))))


class _Backend:
    """The `tokenizers` library, in version 1 or in the version 0 that transformers requires.

    Texts are encoded one by one, since a batch would take every core, whatever netcli's limit.
    """

    def __init__(self, definition: str, max_length: int) -> None:
        library = Tokenizer.require_library()
        self._max_length, self._is_version_0 = max_length, library.__version__.startswith("0.")
        try:
            tokenizer = library.Tokenizer.from_str(definition)
        except Exception as error:  # Version 0 raises nothing more specific.
            raise ValueError(error) from error
        if self._is_version_0:
            tokenizer.no_padding()
            tokenizer.enable_truncation(max_length)
        self._tokenizer: Any = tokenizer if self._is_version_0 else tokenizer.compile()

    @property
    def vocabulary_size(self) -> int:
        return 1 + int(max(self._tokenizer.get_vocab().values()))

    def encode(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Give each text's token ids, and count the texts that were truncated."""
        indices, truncated = [], 0
        if self._is_version_0:
            for encoding in map(self._tokenizer.encode, texts):
                indices.append(encoding.ids)
                truncated += bool(encoding.overflowing)
            return indices, truncated
        library = Tokenizer.require_library()
        # Room for one more tells a text that was truncated from one that just fits.
        exact, roomy = (library.Truncation(self._max_length + spare) for spare in (0, 1))
        with _within_thread_limit(library):
            for text in texts:
                ids = self._tokenizer.encode(text, padding=None, truncation=roomy).ids
                if len(ids) > self._max_length:
                    ids = self._tokenizer.encode(text, padding=None, truncation=exact).ids
                    truncated += 1
                indices.append(ids)
        return indices, truncated


@contextmanager
def _within_thread_limit(library: ModuleType) -> Iterator[None]:
    """Limit the library's threads, among which version 1 shares even one long text."""
    if (usual := library.get_max_threads()) <= machine.cores():
        yield
        return
    library.set_max_threads(machine.cores())
    try:
        yield
    finally:
        library.set_max_threads(usual)


def _unpacked(packed: str) -> str:
    return zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_BYTES).decode()
