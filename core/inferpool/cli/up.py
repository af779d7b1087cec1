"""`inferpool up`."""

from pathlib import Path
from typing import Annotated

import typer

from inferpool import logs
from inferpool.cli import options
from inferpool.cli.worker import require_model_libraries
from inferpool.names import ROUTER_PORT


def up(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="InferencePool files. Default: pools.yaml."),
    ] = None,
    host: options.Host = options.LOOPBACK,
    port: options.Port = ROUTER_PORT,
    keys: options.Keys = None,
    log_level: options.Level = logs.LogLevel.INFO,
) -> None:
    """Serve the pools in the files on this machine, with no cluster."""
    import uvloop

    from inferpool.keys.gate import Gate
    from inferpool.local.pool_files import read_pools
    from inferpool.local.supervisor import Supervisor

    pools = read_pools(files or [Path("pools.yaml")])
    require_model_libraries()
    if keys:
        Gate(keys)  # a bad file is reported once, and not by every child
    logging_flags = [f"--log-level={log_level}", "--log-format=text"]
    uvloop.run(Supervisor(pools, host, port, logging_flags, keys).run())
