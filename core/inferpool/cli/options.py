"""Options that several commands take.

Every variable is named explicitly, because Kubernetes sets INFERPOOL_ROUTER_PORT and the like.
"""

from pathlib import Path
from typing import Annotated

import typer

from inferpool.errors import StartupError
from inferpool.logs import LogFormat, LogLevel
from inferpool.names import ROUTER_PORT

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


def _checked_collector(url: str | None) -> str | None:
    if not url:
        return None
    if not url.startswith(("http://", "https://")):
        raise StartupError("--otlp-endpoint must start with http:// or https://")
    try:
        import inferpool.tracing  # noqa: F401
    except ImportError:
        raise StartupError("--otlp-endpoint needs the extra inferpool[tracing]") from None
    return url


OtlpEndpoint = Annotated[
    str | None,
    typer.Option(
        envvar="INFERPOOL_OTLP_ENDPOINT",
        metavar="URL",
        callback=_checked_collector,
        help="Send traces to this OTLP/HTTP collector, such as http://localhost:4318.",
    ),
]
RouterUrl = Annotated[str, typer.Option(envvar="INFERPOOL_URL", help="The router's address.")]
ApiKey = Annotated[
    str | None,
    typer.Option(envvar="INFERPOOL_API_KEY", metavar="KEY", help="For a router that asks for one."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

LOOPBACK = "127.0.0.1"
LOCAL_ROUTER = f"http://{LOOPBACK}:{ROUTER_PORT}"
