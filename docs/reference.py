"""Writes the reference pages from the command line and the schema: `make docs`."""

import json
from pathlib import Path

import click

from netcli.cli import main
from netcli.spec.schema import choices, spec_schema

NOTE = "<!-- Written by `make docs`. Edit the source, not this page. -->"
FAMILIES = {
    "layer": "Layers",
    "encoder": "Encoders",
    "decoder": "Decoders",
    "initializer": "Initialisers",
    "loss": "Losses",
    "optimizer": "Optimisers",
    "schedule": "Schedules",
}
# Given once, and not for each layer.
SHARED = ("name", "frozen", "lr_multiplier", "init")
KINDS = {"array": "list", "object": "mapping", "boolean": "true or false", "text": "text"}


def commands_page():
    root = click.Context(main, info_name="netcli", terminal_width=96, **main.context_settings)
    parts = [
        "# Commands",
        NOTE,
        "Results go to standard output. Progress, notices and errors go to standard error. The exit"
        "\ncode is 0 when done, 1 for bad input, 2 for bad usage and 130 when interrupted.",
    ]
    for name, command in main.commands.items():
        text = command.get_help(click.Context(command, info_name=name, parent=root))
        parts += [f"## {name}", f"```text\n{text}\n```"]
    return "\n\n".join(parts) + "\n"


def _values(schema):
    words = []
    for kind, form in choices(schema):
        if "title" in form:
            words.append(form["title"])
        elif "enum" in form:
            words += [f"`{word}`" for word in form["enum"]]
        elif kind != "null" and "description" not in form.keys() - schema.keys():
            words.append(KINDS.get(kind, kind))
    return ", ".join(dict.fromkeys(words))


def _default(key, record):
    default = record["properties"][key].get("default")
    if key in record["required"]:
        return "required"
    return "" if default in (None, []) or isinstance(default, dict) else f"`{json.dumps(default)}`"


def _options(record, keys):
    rows = [
        f"| `{key}` | {_values(option)} | {_default(key, record)} | {option['description']} |"
        for key, option in record["properties"].items()
        if key in keys
    ]
    return ["\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows])] * bool(
        rows
    )


def spec_page():
    schema = spec_schema()
    definitions = schema["$defs"]
    parts = ["# Spec reference", NOTE, "[Specs](specs.md) explains how these fit together."]
    sections = {"Top level": schema} | {
        key: definitions[key] for key in ("input", "pretrained", "output", "training")
    }
    for title, record in sections.items():
        parts += [f"## {title}", record["description"], *_options(record, record["properties"])]
    for family, title in FAMILIES.items():
        parts.append(f"## {title}")
        shared = SHARED if family == "layer" else ()
        if shared:
            parts.append(
                "Every layer takes `name`. Those with tensors or layers in them take all four."
            )
            parts += _options(definitions["layer.linear"], shared)
        for name, record in sorted(definitions.items()):
            if name.startswith(f"{family}."):
                own = record["properties"].keys() - {"type", *shared}
                parts += [f"### {record['title']}", record["description"], *_options(record, own)]
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "spec-reference.md": spec_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
