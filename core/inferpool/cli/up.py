"""`inferpool up`."""

from pathlib import Path
from typing import Annotated

import typer

from inferpool import logs
from inferpool.cli import options
from inferpool.cli.worker import require_model_libraries
from inferpool.errors import StartupError
from inferpool.names import ROUTER_PORT


def up(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE|MODEL...",
            help="InferencePool files, hf://owner/model, or a model's folder. Default: pools.yaml.",
        ),
    ] = None,
    host: options.Host = options.LOOPBACK,
    port: options.Port = ROUTER_PORT,
    keys: options.Keys = None,
    otlp_endpoint: options.OtlpEndpoint = None,
    log_level: options.Level = logs.LogLevel.INFO,
) -> None:
    """Serve models on this machine, with no cluster.

    Starts a worker for each replica and a router in front of them. Ctrl-C stops them all.

    \b
      inferpool up hf://HuggingFaceTB/SmolLM2-135M-Instruct
      inferpool up examples/pools.yaml --port 9000
    """
    import uvloop

    from inferpool.keys.gate import Gate
    from inferpool.local.pool_files import read_pools
    from inferpool.local.supervisor import Supervisor

    if not (files or Path("pools.yaml").exists()):
        raise StartupError(
            "there is no pools.yaml here; name a file or a model, as in "
            "`inferpool up hf://HuggingFaceTB/SmolLM2-135M-Instruct`"
        )
    pools = read_pools(files or ["pools.yaml"])
    require_model_libraries()
    if keys:
        Gate(keys)  # a bad file is reported once, and not by every child
    shared = [f"--log-level={log_level}", "--log-format=text"]
    if otlp_endpoint:
        shared.append(f"--otlp-endpoint={otlp_endpoint}")
    uvloop.run(Supervisor(pools, host, port, shared, keys).run())
