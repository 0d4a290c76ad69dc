"""Driving the command line from tests."""

import csv
import io
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from netcli.cli import main
from netcli.system import machine

ROOT = Path(__file__).parent.parent
# For what needs a process of its own.
NETCLI = [sys.executable, "-m", "netcli"]
# For a drafted ensemble, in a test that does not depend on its size.
FEW_MEMBERS = "--set ensemble=3"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs what only POSIX is sure to have")
windows_only = pytest.mark.skipif(os.name != "nt", reason="only Windows does this")


class Cli:
    def __call__(self, command, *, input=None, status=0):
        """Any exception other than an exit fails the test, as a traceback would fail a user."""
        arguments = _words(command) if isinstance(command, str) else list(map(str, command))
        with machine.one_blas_thread():  # As in a process of its own, where it costs nothing.
            result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
        assert result.exit_code in (status if isinstance(status, tuple) else [status]), (
            result.output
        )
        return result

    def json(self, command):
        return json.loads(self(command).stdout)

    def rows(self, command, **options):
        return list(csv.DictReader(io.StringIO(self(command, **options).stdout)))

    def error(self, command, **options):
        """The message of a refusal, which must print no result and leave no file behind."""
        before = set(Path().iterdir())
        result = self(command, status=1, **options)
        assert result.stdout == ""
        assert set(Path().iterdir()) == before
        return result.stderr


def _words(command):
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = lexer.escape.replace(os.sep, "")  # On Windows it parts folders.
    return list(lexer)


def write(name, content):
    """Text as it is, and anything else as JSON, which is YAML too."""
    Path(name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return name


def write_table(name, **columns):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return name
