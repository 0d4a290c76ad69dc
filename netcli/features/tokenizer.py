"""The `tokenizer` encoder."""

import base64
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from netcli.arrays import VARYING, Packed, Sizes, Values, offsets_of
from netcli.data.source import CellShape
from netcli.errors import NetcliError, extra, printable
from netcli.features.base import Cells, Encoder
from netcli.features.remarks import Remarks
from netcli.features.tokens import joined_texts, require_embedding
from netcli.options import Name, Schema, option
from netcli.shapes import Origin, Shape

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

_MOST_BYTES = 200_000_000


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
        """A copy that holds this tokenizer.json, compressed so that its model opens quickly."""
        try:
            packed = base64.b64encode(zlib.compress(path.read_bytes())).decode()
            rows = 1 + max(self._compile(packed).get_vocab().values())
        except (OSError, ValueError) as error:
            cause = printable(getattr(error, "strerror", None) or str(error))
            message = f"cannot read this tokenizer: {cause}. Give the path of a tokenizer.json."
            raise NetcliError(message, str(path)) from error
        return self.replace(file=None, state={"definition": packed, "rows": rows})

    @property
    def definition(self) -> str:
        """A tokenizer.json that pads and cuts as this does. A published one may do otherwise."""
        tokenizers = self.require_library()
        tokenizer = tokenizers.Tokenizer.from_str(_unpacked(self._packed))
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(self.max_length)
        return str(tokenizer.to_str())

    @property
    def _packed(self) -> str:
        if not self.state:
            raise NetcliError("this tokenizer needs `file`, a tokenizer.json.", self.place())
        return str(self.state["definition"])

    def _compile(self, packed: str) -> "CompiledTokenizer":
        tokenizer = self.require_library().Tokenizer.from_str(_unpacked(packed))
        compiled: CompiledTokenizer = tokenizer.compile()
        return compiled

    @cached_property
    def _compiled(self) -> "CompiledTokenizer":
        return self._compile(self._packed)

    def unstated(self) -> str | None:
        return None if self.state else "`file`"

    def attached(self, columns: Sequence[str], feeds_embedding: bool) -> Self:
        require_embedding(self, feeds_embedding)
        return self.defined_in(self.path(self.file)) if self.file else self

    def indexing(self, rows: int) -> Self:
        if rows < self.state.get("rows", 0):
            raise NetcliError(
                f"this tokenizer has {self.state['rows']:,} tokens, but its embedding has "
                f"{rows:,} rows. Raise the embedding's count.",
                self.place(),
            )
        return self

    def relate(self, shape: Shape, cells: Sequence[CellShape] | None, origin: Origin) -> None:
        shape.fix([VARYING], Origin("the tokenizer gives [varying]", self.place()))

    def _indices(self, texts: Sequence[str], most: int) -> list[list[int]]:
        truncation = self.require_library().Truncation(most)
        found = self._compiled.encode_batch(texts, padding=None, truncation=truncation)
        return [encoding.ids for encoding in found]

    def encode(self, cells: Cells, sizes: Sizes, remarks: Remarks) -> Values:
        texts, most = [text.strip() for text in joined_texts(cells)], self.max_length
        # Room for one more tells a text that was cut from one that just fits.
        indices = self._indices(texts, most + 1)
        too_long = [row for row, own in enumerate(indices) if len(own) > most]
        shortened = self._indices([texts[row] for row in too_long], most)
        for row, own in zip(too_long, shortened, strict=True):
            indices[row] = own
        remarks.count(cells.name(0), len(too_long), "text", f"cut to the first {most:,} tokens")
        remarks.count(cells.name(0), texts.count(""), "text", "left blank")
        steps = np.fromiter(chain.from_iterable(indices), np.int32)
        return Packed(steps, offsets_of(list(map(len, indices))))


def _unpacked(packed: str) -> str:
    return zlib.decompressobj().decompress(base64.b64decode(packed), _MOST_BYTES).decode()
