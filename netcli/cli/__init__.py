"""The command line. Each command imports what it needs when it runs, so that start-up is quick."""

import sys
from typing import Any

import click

from netcli.cli import drift, info, models, run, specs, train
from netcli.cli.console import guard_standard_streams, show_error
from netcli.errors import NetcliError, UsageError

INTERRUPTED = 130


class Commands(click.Group):
    """The command group, which turns every command's errors into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *arguments: Any, **settings: Any) -> Any:
        guard_standard_streams()
        # click would match `--freeze "layer*"` against files. The readers expand globs.
        settings["windows_expand_args"] = False
        try:
            return super().main(*arguments, **settings)
        except OSError as error:  # From printing the help.
            show_error(error)
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            pass  # The reader of standard output has had enough, as `head` does.
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except (NetcliError, OSError, MemoryError) as error:
            show_error(error)
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="netcli")
def main() -> None:
    """Describe a neural net in a few lines of YAML or JSON, then train and run it."""


for command in (
    specs.new_command,
    models.init_command,
    models.import_command,
    train.train_command,
    train.tune_command,
    run.run_command,
    run.serve_command,
    run.evaluate_command,
    drift.drift_command,
    run.similar_command,
    info.info_command,
    models.extract_command,
    models.export_command,
    specs.schema_command,
):
    main.add_command(command)
