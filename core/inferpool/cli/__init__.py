"""The `inferpool` command. Each subcommand imports its component only when it runs."""

import os
import sys
import threading
from typing import Annotated

import typer

from inferpool.cli import explain, operator, router, status, up, validate, worker
from inferpool.cli.keys import keys
from inferpool.errors import StartupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (up.up, status.status, explain.explain, validate.validate):
    app.command(rich_help_panel="Every day")(command)
app.add_typer(keys, name="keys", rich_help_panel="Every day")
for part in (worker.worker, router.router, operator.operator):
    app.command(rich_help_panel="The parts, which `up` and the Helm chart start for you")(part)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"inferpool {version('inferpool')}")
        raise typer.Exit


def _exit_when_stdin_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


@app.callback()
def inferpool(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Serve many models behind one OpenAI-compatible address.

    A pool is a model and its workers. The router sends each request to a worker that can serve it.

    \b
      inferpool up hf://HuggingFaceTB/SmolLM2-135M-Instruct   # serve a model
      inferpool status                                        # see what runs

    Then try it at http://127.0.0.1:8080/ui. Each command has a --help.
    """
    # `inferpool up` holds its children's stdin, so they end with it even when it is killed.
    if supervised:
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()


def main() -> None:
    try:
        app(prog_name="inferpool")
    except StartupError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.code)
