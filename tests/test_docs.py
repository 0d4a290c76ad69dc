"""The manual is true: its examples run, its links lead somewhere, and its reference is current.

A `yaml` block that opens with `# NAME.yaml` is saved under that name. `sh` and `python` blocks run
in order, in one folder for each page. Blocks of any other language are not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.reference import PAGES
from netcli.cli import main
from tests.shell import ROOT

INDEX = ROOT / "docs/README.md"
MANUAL = [ROOT / "README.md", *sorted(INDEX.parent.glob("*.md"))]
every_page = pytest.mark.parametrize(
    "page", MANUAL, ids=lambda page: "index" if page == INDEX else page.name
)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Those that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_examples(page, prelude=""):
    """The `prelude` comes before each shell block."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shells = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    for language, text in blocks(page):
        if language == "yaml" and (named := re.match(r"# (\S+\.yaml)", text)):
            Path(named[1]).write_text(text, "utf-8")
        elif language in shells:
            command = [*shells[language], f"{prelude}\n{text}" if language == "sh" else text]
            done = subprocess.run(
                command, env=environment, input="", capture_output=True, text=True
            )
            assert done.returncode == 0, f"{text}\n{done.stderr}"


@pytest.mark.reference
@pytest.mark.parametrize(
    "page",
    [page for page in MANUAL if {"sh", "python"} & dict(blocks(page)).keys()],
    ids=lambda page: page.name,
)
def test_examples_run(cli, page):
    run_examples(page)


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", prose(INDEX)))
    assert listed == {page.name for page in INDEX.parent.glob("*.md")} - {INDEX.name}
    assert "(docs/README.md)" in prose(ROOT / "README.md")


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == PAGES[name](), "run `make docs`"


def test_every_command_and_option_has_help():
    for command in main.commands.values():
        assert command.help
        assert all(option.help for option in command.params if option.param_type_name == "option")
