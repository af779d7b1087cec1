"""Options that several commands take.

Every variable is named explicitly, because Kubernetes sets INFERPOOL_ROUTER_PORT and the like.
"""

from pathlib import Path
from typing import Annotated

import typer

from inferpool.logs import LogFormat, LogLevel

Host = Annotated[str, typer.Option(envvar="INFERPOOL_HOST", help="The address to listen on.")]
Port = Annotated[
    int, typer.Option(envvar="INFERPOOL_LISTEN_PORT", min=1, max=65535, help="The port to use.")
]
Level = Annotated[
    LogLevel, typer.Option(envvar="INFERPOOL_LOG_LEVEL", help="The least that is logged.")
]
Format = Annotated[
    LogFormat,
    typer.Option(envvar="INFERPOOL_LOG_FORMAT", help="auto is text on a terminal, else JSON."),
]
DrainSeconds = Annotated[
    float,
    typer.Option(
        envvar="INFERPOOL_DRAIN_SECONDS", min=0, help="How long requests may finish on SIGTERM."
    ),
]
Keys = Annotated[
    Path | None,
    typer.Option(
        envvar="INFERPOOL_KEYS", help="Ask for an API key from this file; see `inferpool keys`."
    ),
]

LOOPBACK = "127.0.0.1"
