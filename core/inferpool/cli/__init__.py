"""The `inferpool` command. Each subcommand imports its component only when it runs."""

import os
import sys
import threading
from typing import Annotated

import typer

from inferpool.cli import operator, router, up, worker
from inferpool.cli.keys import keys
from inferpool.errors import StartupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (up.up, worker.worker, router.router, operator.operator):
    app.command()(command)
app.add_typer(keys, name="keys")


def _exit_when_stdin_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


@app.callback()
def inferpool(supervised: Annotated[bool, typer.Option(hidden=True)] = False) -> None:
    """Serve many models behind one OpenAI-compatible address."""
    # `inferpool up` holds its children's stdin, so they end with it even when it is killed.
    if supervised:
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()


def main() -> None:
    try:
        app(prog_name="inferpool")
    except StartupError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.code)
