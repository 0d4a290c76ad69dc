"""`netcli schema`."""

import textwrap
from typing import TYPE_CHECKING

import click

from netcli.cli.console import show, show_json

if TYPE_CHECKING:
    from netcli.spec.schema import JsonSchema

_WIDTH = 80


@click.command("schema")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Explain a part of a spec, or print the JSON Schema of specs.

    NAME is a layer, an encoder, a loss or the like, such as conv; a section, such as training; or a
    kind to list, such as layer. Without it, the schema is printed, for use in an editor.
    """
    from netcli.spec.schema import definitions_named, spec_schema

    if name is None:
        show_json(spec_schema())
    else:
        show("\n\n".join(map(_in_words, definitions_named(name))))


def _in_words(definition: "JsonSchema") -> str:
    from netcli.spec.schema import members_of, option_texts

    if "properties" in definition:
        entries = {}
        for key, values, default, meaning in option_texts(definition):
            aside = f" ({'default ' * (default != 'required')}{default})" if default else ""
            entries[f"{key}: {values}{aside}".replace("`", "")] = meaning
    else:
        members = members_of(definition["title"])
        entries = {name: member["description"] for name, member in members.items()}
    lines = [textwrap.fill(f"{definition['title']}: {definition['description']}", _WIDTH), ""]
    for heading, text in entries.items():
        lines += [f"  {heading}", textwrap.indent(textwrap.fill(text, _WIDTH - 6), " " * 6)]
    return "\n".join(lines).rstrip()
