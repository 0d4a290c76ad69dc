"""`netcli serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netcli.cli import options
from netcli.cli.console import show_message
from netcli.errors import extra

if TYPE_CHECKING:
    from netcli.data.source import ReadOptions


@click.command("serve")
@click.argument("model", type=options.PATH)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Listen here. 0.0.0.0 lets other machines in.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="0 takes any free one.",
)
@options.answering
@options.threads
@options.reading
def command(
    model: Path,
    host: str,
    port: int,
    strict: bool,
    verbatim: bool,
    read: "ReadOptions",
    **choices: Any,
) -> None:
    """Give a model's answers over HTTP.

    POST /predict takes what run's --value takes and gives what it prints, or CSV for CSV. GET /info
    describes the model, and GET /health says that it is up.
    """
    with extra("serve"):
        from netcli.api.serving import Server, listen
    from netcli.api.answers import Answerer, AnswerOptions
    from netcli.api.loading import runnable
    from netcli.api.replies import Replier
    from netcli.notices import notify, refusing_notices

    with refusing_notices(strict):
        answerer = Answerer(runnable(model), AnswerOptions(**choices))
        answerer.model.note_if_random()
    replier = Replier(answerer, read, strict=strict, verbatim=verbatim)
    with listen(host, port) as listener:
        server = Server(replier, listener, host)
        if not server.is_local:
            notify("anyone who can reach this address can use the model. There is no password.")
        show_message(f"Serving {model} on {server.url}")
        server.run()
