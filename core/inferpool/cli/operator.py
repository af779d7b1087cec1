"""`inferpool operator`."""

from pathlib import Path
from typing import Annotated

import typer

from inferpool import logs
from inferpool.cli.options import LOOPBACK, Format, Host, Level, Port
from inferpool.logs import LogFormat, LogLevel


def operator(
    namespace: Annotated[
        list[str] | None,
        typer.Option(
            envvar="INFERPOOL_NAMESPACE",
            help="Where pools are. May be repeated. Default: the operator's own namespace.",
        ),
    ] = None,
    all_namespaces: Annotated[
        bool,
        typer.Option(
            "--all-namespaces", envvar="INFERPOOL_ALL_NAMESPACES", help="Look for pools everywhere."
        ),
    ] = False,
    settings: Annotated[
        Path | None,
        typer.Option(
            envvar="INFERPOOL_SETTINGS", help="Images and defaults for workers, as the chart has."
        ),
    ] = None,
    host: Host = LOOPBACK,
    port: Port = 8081,
    webhook_port: Annotated[
        int,
        typer.Option(
            envvar="INFERPOOL_WEBHOOK_LISTEN_PORT", min=1, max=65535, help="For sidecar injection."
        ),
    ] = 8443,
    tls_dir: Annotated[
        Path | None,
        typer.Option(envvar="INFERPOOL_TLS_DIR", help="Holds the webhook's tls.crt and tls.key."),
    ] = None,
    log_level: Level = LogLevel.INFO,
    log_format: Format = LogFormat.AUTO,
) -> None:
    """Turn the cluster's InferencePools into workers."""
    import uvloop

    from inferpool_operator.main import Options, run
    from inferpool_operator.settings import read_settings

    logs.configure(log_level, log_format)
    namespaces = [""] if all_namespaces else namespace or []
    uvloop.run(run(Options(namespaces, host, port, webhook_port, tls_dir), read_settings(settings)))
