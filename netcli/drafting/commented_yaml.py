"""YAML with comments, a line at a time."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netcli.spec.writing import flow

_WIDTH = 100


class Commented(NamedTuple):
    """A value, with a comment on its line."""

    value: Any
    comment: str


class CommentedYaml:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def line(self, text: str = "") -> None:
        self._lines.append(text)

    def comment(self, text: str, indent: str = "") -> None:
        start = f"{indent}# "
        self._lines += textwrap.wrap(
            _one_line(text),
            _WIDTH,
            initial_indent=start,
            subsequent_indent=f"{start}  ",
            break_on_hyphens=False,
        )

    def command(self, text: str) -> None:
        """A comment that is not wrapped, so that it can be copied."""
        self.line(f"#   {_one_line(text)}")

    def entry(self, head: str, value: Any) -> None:
        """`head` ends with a key's colon or an item's dash."""
        if not isinstance(value, Commented):
            self.line(f"{head} {flow(value)}")
            return
        line = f"{head} {flow(value.value)}"
        if len(line) + len(value.comment) + 4 <= _WIDTH:
            self.line(f"{line}  # {_one_line(value.comment)}")
        else:
            self.comment(value.comment, " " * (len(head) - len(head.lstrip())))
            self.line(line)

    def items(self, key: str, values: Sequence[Any], indent: str = "") -> None:
        self.line(f"{indent}{key}:")
        for value in values:
            self.entry(f"{indent}  -", value)

    def section(self, key: str, values: Mapping[str, Any]) -> None:
        self.line(f"{key}:")
        for name, value in values.items():
            self.entry(f"  {name}:", value)

    def names(self, head: str, names: Sequence[str]) -> None:
        """One name or a wrapped list of them, under `head`, which ends with a colon."""
        if len(names) == 1:
            self.entry(head, names[0])
            return
        line = f"{head} ["
        for text in map(flow, names):
            if len(line) + len(text) >= _WIDTH:
                self.line(line.rstrip())
                line = " " * 6
            line += f"{text}, "
        self.line(f"{line.removesuffix(', ')}]")


def _one_line(text: str) -> str:
    """Spell out whatever YAML takes for a line break or refuses, so that no text ends a comment."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
