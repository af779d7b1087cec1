"""`inferpool router`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from inferpool import logs
from inferpool.cli.options import (
    LOOPBACK,
    DrainSeconds,
    Format,
    Host,
    Keys,
    Level,
    OtlpEndpoint,
    Port,
)
from inferpool.names import DEFAULT_DRAIN_SECONDS, ROUTER_PORT, SERVICE_ACCOUNT_DIR

MIB = 1 << 20
STATIC, CLUSTER, LIMITS = "Static workers", "In a cluster", "Routing and limits"


def _option(panel: str | None, variable: str, text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, envvar=variable, help=text, rich_help_panel=panel, **more)


def router(
    host: Host = LOOPBACK,
    port: Port = ROUTER_PORT,
    keys: Keys = None,
    admin_host: Annotated[
        str, _option(None, "INFERPOOL_ADMIN_HOST", "The address of --admin-port.")
    ] = LOOPBACK,
    admin_port: Annotated[
        int | None,
        _option(
            None,
            "INFERPOOL_ADMIN_PORT",
            "A second port, with only /live, /ready, /health and /metrics.",
            min=1,
            max=65535,
        ),
    ] = None,
    worker: Annotated[
        list[str] | None,
        _option(STATIC, "INFERPOOL_WORKER", "A worker's URL; repeat it for more.", metavar="URL"),
    ] = None,
    worker_model: Annotated[
        list[str] | None,
        _option(
            STATIC,
            "INFERPOOL_WORKER_MODEL",
            "A model of the workers that have no /v1/capabilities. Default: their /v1/models.",
        ),
    ] = None,
    worker_capability: Annotated[
        list[str] | None,
        _option(
            STATIC,
            "INFERPOOL_WORKER_CAPABILITY",
            "A capability of the workers that have no /v1/capabilities. Default: all built-ins.",
        ),
    ] = None,
    extra_route: Annotated[
        list[str] | None,
        _option(STATIC, "INFERPOOL_EXTRA_ROUTE", "A further path to pass on.", metavar="PATH"),
    ] = None,
    hold_seconds: Annotated[
        float | None,
        _option(
            STATIC,
            "INFERPOOL_HOLD_SECONDS",
            "How long a request waits. Default: 300 for a busy worker, 10 when all are down.",
            min=0,
        ),
    ] = None,
    front: Annotated[
        str | None,
        _option(
            STATIC,
            "INFERPOOL_FRONT",
            "Make the one --worker, an outside engine, look like a worker with this offer.",
            metavar="JSON",
        ),
    ] = None,
    local_pools: Annotated[Path | None, typer.Option(hidden=True)] = None,
    namespace: Annotated[
        list[str] | None,
        _option(CLUSTER, "INFERPOOL_NAMESPACE", "A namespace to watch. Default: the router's own."),
    ] = None,
    all_namespaces: Annotated[
        bool,
        _option(CLUSTER, "INFERPOOL_ALL_NAMESPACES", "Watch every namespace.", "--all-namespaces"),
    ] = False,
    service_account_dir: Annotated[
        Path,
        _option(
            CLUSTER,
            "INFERPOOL_SERVICE_ACCOUNT_DIR",
            "Holds token, ca.crt and namespace. Outside a pod, KUBECONFIG is used.",
        ),
    ] = SERVICE_ACCOUNT_DIR,
    operator_url: Annotated[
        str | None,
        _option(CLUSTER, "INFERPOOL_OPERATOR_URL", "Where to report requests that wait."),
    ] = None,
    operator_token_file: Annotated[
        Path | None,
        _option(CLUSTER, "INFERPOOL_OPERATOR_TOKEN_FILE", "The bearer token for --operator-url."),
    ] = None,
    policy: Annotated[
        str,
        _option(
            LIMITS, "INFERPOOL_POLICY", "How to choose among equal workers, such as least_request."
        ),
    ] = "prefix",
    max_attempts: Annotated[
        int,
        _option(LIMITS, "INFERPOOL_MAX_ATTEMPTS", "How many workers may fail a request.", min=1),
    ] = 3,
    request_timeout: Annotated[
        float | None,
        _option(
            LIMITS,
            "INFERPOOL_REQUEST_TIMEOUT",
            "Seconds until a reply must begin, queueing included. Default: no limit.",
            min=0.001,
        ),
    ] = None,
    max_queue: Annotated[
        int, _option(LIMITS, "INFERPOOL_MAX_QUEUE", "How many requests may wait.", min=0)
    ] = 4096,
    overload_wait_seconds: Annotated[
        float,
        _option(
            LIMITS,
            "INFERPOOL_OVERLOAD_WAIT_SECONDS",
            "In a lasting overload, a request that would wait longer gets 429.",
            min=0,
        ),
    ] = 10,
    max_body_mib: Annotated[
        int,
        _option(LIMITS, "INFERPOOL_MAX_BODY_MIB", "The largest body, after decompression.", min=1),
    ] = 512,
    body_memory_mib: Annotated[
        int | None,
        _option(
            LIMITS,
            "INFERPOOL_BODY_MEMORY_MIB",
            "Memory for all bodies together. Default: 1024, or what the container's limit allows.",
            min=1,
        ),
    ] = None,
    drain_seconds: DrainSeconds = DEFAULT_DRAIN_SECONDS,
    linger_seconds: Annotated[
        float,
        _option(
            None,
            "INFERPOOL_LINGER_SECONDS",
            "After SIGTERM, wait this long for further requests, while load balancers catch up.",
            min=0,
        ),
    ] = 0,
    access_log: Annotated[
        bool,
        _option(
            None, "INFERPOOL_ACCESS_LOG", "Log every request, not only failures.", "--access-log"
        ),
    ] = False,
    otlp_endpoint: OtlpEndpoint = None,
    log_level: Level = logs.LogLevel.INFO,
    log_format: Format = logs.LogFormat.AUTO,
) -> None:
    """Send each request to a worker that can serve it.

    A worker may be any OpenAI-compatible server. With no --worker, it watches the cluster.

    \b
      inferpool router --worker http://127.0.0.1:8000 --worker http://127.0.0.1:8001
    """
    from inferpool_router.main import run
    from inferpool_router.settings import Settings

    logs.configure(log_level, log_format)
    run(
        Settings(
            host=host,
            port=port,
            keys=keys,
            admin_host=admin_host,
            admin_port=admin_port,
            drain_seconds=drain_seconds,
            linger_seconds=linger_seconds,
            access_log=access_log or log_level is logs.LogLevel.DEBUG,
            otlp_endpoint=otlp_endpoint,
            workers=worker or [],
            worker_models=worker_model or [],
            worker_capabilities=worker_capability or [],
            extra_routes=extra_route or [],
            hold_seconds=hold_seconds,
            front=front,
            local_pools=local_pools,
            namespaces=namespace or [],
            all_namespaces=all_namespaces,
            service_account_dir=service_account_dir,
            operator_url=operator_url,
            operator_token_file=operator_token_file,
            policy=policy,
            max_attempts=max_attempts,
            request_timeout=request_timeout,
            max_queue=max_queue,
            overload_wait_seconds=overload_wait_seconds,
            max_body_bytes=max_body_mib * MIB,
            body_memory_bytes=body_memory_mib and body_memory_mib * MIB,
        )
    )
