"""`inferpool validate`."""

import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferpool.cli.worker import worker
from inferpool.errors import ExitCode, StartupError
from inferpool.names import KIND

if TYPE_CHECKING:
    from inferpool.pool import InferencePool


def validate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="InferencePool files.")],
) -> None:
    """Check pool files, with no cluster and no download.

    Applies the API server's rules and checks the worker's flags. Other kinds of object are skipped.

    \b
      inferpool validate examples/*.yaml
      kustomize build . | inferpool validate /dev/stdin
    """
    failed, found = False, 0
    for file in files:
        try:
            lines = _checked(file)
            found += len(lines)
            print(*lines or [f"{file}: no pool"], sep="\n", flush=True)
        except StartupError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
    if failed:
        raise typer.Exit(ExitCode.BAD_CONFIGURATION)
    if not found:
        raise StartupError(f"there is no {KIND} in {', '.join(map(str, files))}")


def _checked(file: Path) -> list[str]:
    from inferpool.local.pool_files import pools_in, why_not_local

    pools = list(pools_in(file))
    counts = Counter((pool.metadata.namespace, pool.metadata.name) for pool in pools)
    lines = []
    for pool in pools:
        where = f"{file}: pool {pool.metadata.name}"
        if counts[pool.metadata.namespace, pool.metadata.name] > 1:
            raise StartupError(f"{where}: metadata.name: another pool in the file has it too")
        if pool.spec.engine == "onnx" and pool.spec.args:
            _check_arguments(pool, where)
        lines.append(f"{where} is valid{', and needs a cluster' if why_not_local(pool) else ''}")
    return lines


@cache
def _worker_command() -> Any:
    app = typer.Typer(add_completion=False)
    app.command(add_help_option=False)(worker)
    return typer.main.get_command(app)


def _check_arguments(pool: "InferencePool", where: str) -> None:
    from inferpool.worker_command import worker_arguments

    # Kubernetes fills in $(VARIABLE), so a value with one is not known yet.
    if not any("$(" in argument for argument in pool.spec.args):
        try:
            _worker_command().make_context("worker", worker_arguments(pool, str)[1:])
        except typer.TyperException as error:
            raise StartupError(f"{where}: spec.args: {error.format_message()}") from None
