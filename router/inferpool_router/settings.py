"""What the command line decides. Each value is explained in `inferpool router --help`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str
    port: int
    keys: Path | None
    admin_host: str
    admin_port: int | None
    drain_seconds: float
    linger_seconds: float
    access_log: bool
    otlp_endpoint: str | None

    workers: list[str]
    worker_models: list[str]
    worker_capabilities: list[str]
    extra_routes: list[str]
    hold_seconds: float | None
    front: str | None
    local_pools: Path | None

    namespaces: list[str]
    all_namespaces: bool
    service_account_dir: Path
    operator_url: str | None
    operator_token_file: Path | None

    policy: str
    max_attempts: int
    request_timeout: float | None
    max_queue: int
    overload_wait_seconds: float
    max_body_bytes: int
    body_memory_bytes: int | None
