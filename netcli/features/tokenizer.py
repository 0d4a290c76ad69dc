"""The `tokenizer` encoder, which runs a pretrained model's tokenizer."""

import base64
import copy
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal, Self

import numpy as np

from netcli.arrays import VARYING, Array, Packed, Sizes, Values, describe, offsets_of
from netcli.data.source import CellShape
from netcli.errors import NetcliError, counted, extra, listed, printable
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
    truncation: Literal["end", "start"] = option(
        "Where a text is cut. Of a pair, the longer text is cut first.", default="end"
    )
    texts: Annotated[int, Schema(minimum=1, maximum=2)] | None = option(
        "The number of columns that it reads: 1, or 2 for a pair of texts. Left out, all of its "
        "columns are joined into one text.",
        default=None,
    )
    segments: bool = option(
        "Give each token's segment too, as [varying, 2], for an embedding with `segments`.",
        default=False,
    )
    prompt: str | None = option("Text that is put before every text.", default=None)
    lowercase: bool = option("Convert to lower case, whatever the tokenizer does.", default=False)
    keep_spaces: bool = option("Keep the white space at a text's ends.", default=False)

    @staticmethod
    def require_library() -> ModuleType:
        with extra("pretrained"):
            import tokenizers
        return tokenizers

    def defined_by(self, definition: str | Path, place: str) -> Self:
        """Return a copy that holds a tokenizer.json, compressed so that it loads quickly."""
        try:
            data = definition.read_bytes() if isinstance(definition, Path) else definition.encode()
            packed = base64.b64encode(zlib.compress(data)).decode()
            rows = _Backend(_unpacked(packed), self).vocabulary_size
        except (OSError, ValueError) as error:
            cause = printable(getattr(error, "strerror", None) or str(error))
            message = f"cannot read this tokenizer: {cause}. Give an intact tokenizer.json."
            raise NetcliError(message, place) from error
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
            return _Backend(self.definition, self)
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
        if columns and self.texts not in (None, len(columns)):
            message = f"this tokenizer reads {counted(self.texts or 0, 'text')}, and so as many "
            raise NetcliError(f"{message}columns, not {listed(columns)}.", self.place())
        path = self.path(self.file) if self.file else None
        return self.defined_by(path, str(path)) if path else self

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
        sizes = (VARYING, 2) if self.segments else (VARYING,)
        shape.fix(sizes, Origin(f"the tokenizer gives {describe(sizes)}", self.place()))

    def encode(self, cells: Cells, sizes: Sizes, notices: ColumnNotices) -> Values:
        groups = [[column] for column in cells.columns] if self.texts == 2 else [cells.columns]
        parts = [self._texts(Cells(cells.source, cells.batch, group), notices) for group in groups]
        if self.prompt:
            parts[0] = [self.prompt + text for text in parts[0]]
        if self.lowercase:
            parts = [[text.lower() for text in texts] for texts in parts]
        examples, truncated = self._backend.encode(zip(*parts, strict=True))
        kept = f"{'first' if self.truncation == 'end' else 'last'} {self.max_length:,} tokens"
        notices.count(
            cells.name(0), truncated, "pair" if parts[1:] else "text", f"cut to the {kept}"
        )
        steps = np.concatenate([np.empty((0, *sizes[1:]), np.int32), *examples])
        return Packed(steps, offsets_of(list(map(len, examples))))

    def _texts(self, cells: Cells, notices: ColumnNotices) -> list[str]:
        texts = joined_texts(cells)
        stripped = [text.strip() for text in texts]
        notices.count(cells.name(0), stripped.count(""), "text", "left empty")
        return texts if self.keep_spaces else stripped


class _Backend:
    """The `tokenizers` library, in version 1 or in the version 0 that transformers requires.

    Texts are encoded one by one, since a batch would take every core, whatever netcli's limit.
    """

    def __init__(self, definition: str, options: Tokenizer) -> None:
        library = Tokenizer.require_library()
        self._is_version_0 = library.__version__.startswith("0.")
        self._max_length, self._has_segments = options.max_length, options.segments
        self._direction = "right" if options.truncation == "end" else "left"
        try:
            tokenizer = library.Tokenizer.from_str(definition)
        except Exception as error:  # Version 0 raises nothing more specific.
            raise ValueError(error) from error
        if self._is_version_0:
            tokenizer.no_padding()
            tokenizer.enable_truncation(self._max_length, direction=self._direction)
        self._tokenizer: Any = tokenizer if self._is_version_0 else tokenizer.compile()

    @property
    def vocabulary_size(self) -> int:
        return 1 + int(max(self._tokenizer.get_vocab().values()))

    def encode(self, examples: Iterable[tuple[str, ...]]) -> tuple[list[Array], int]:
        """Encode each example's one or two texts, and count the examples that were truncated."""
        encodings, truncated = [], 0
        if self._is_version_0:
            for texts in examples:
                encodings.append(self._steps(encoding := self._encode_in_version_0(texts)))
                truncated += bool(encoding.overflowing)
            return encodings, truncated
        library = Tokenizer.require_library()
        # Room for one more tells a text that was truncated from one that just fits.
        exact, roomy = (
            library.Truncation(self._max_length + spare, direction=self._direction)
            for spare in (0, 1)
        )
        with _within_thread_limit(library):
            for texts in examples:
                text = texts if texts[1:] else texts[0]
                encoding = self._tokenizer.encode(text, padding=None, truncation=roomy)
                if len(encoding.ids) > self._max_length:
                    encoding = self._tokenizer.encode(text, padding=None, truncation=exact)
                    truncated += 1
                encodings.append(self._steps(encoding))
        return encodings, truncated

    def _encode_in_version_0(self, texts: tuple[str, ...]) -> Any:
        """Encode and truncate, cutting each of two long texts before they are joined.

        Otherwise the library pairs every piece that it cuts from one with every piece of the other.
        """
        if texts[1:] and min(map(len, texts)) > 10 * self._max_length:
            parts = [self._untruncated.encode(text, add_special_tokens=False) for text in texts]
            for part, other in zip(parts, [*map(len, parts[::-1])], strict=True):
                # The longer one stays so, since it gets the odd token.
                part.truncate(self._max_length + (len(part) > other), direction=self._direction)
            return self._tokenizer.post_process(*parts)
        return self._tokenizer.encode(*texts)

    @cached_property
    def _untruncated(self) -> Any:
        tokenizer = copy.copy(self._tokenizer)
        tokenizer.no_truncation()
        return tokenizer

    def _steps(self, encoding: Any) -> Array:
        """Keep the ids and any segments, and not the offsets and overflow, which are far larger."""
        if self._has_segments:
            return np.array([encoding.ids, encoding.type_ids], np.int32).T
        return np.array(encoding.ids, np.int32)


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
