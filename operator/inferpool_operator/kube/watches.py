"""kopf runs the watches. Its handlers only feed the cache, which wakes the pool concerned.

There are no timers, daemons or delete handlers: each would put a finalizer on every pool, and a
pool could then not be deleted without the operator.
"""

import asyncio
import itertools
from collections.abc import Collection
from typing import Any

import aiohttp
import kopf

from inferpool.api_server import Login
from inferpool_operator.kube.api import PAGE_SIZE
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import WATCHED
from inferpool_operator.kube.resync import Resync


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need to watch all namespaces and CRDs
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 310
    settings.watching.connect_timeout = 5
    settings.watching.chunk_size = PAGE_SIZE
    settings.networking.error_backoffs = itertools.repeat(1)  # outlast any outage
    settings.queueing.idle_timeout = 0.5
    for kind, selector in WATCHED.items():
        if selector:
            settings.watching.label_selectors[kind.api_version, kind.plural] = selector
    return settings


async def start(
    login: Login, namespaces: list[str], cache: Cache, resync: Resync
) -> Collection[asyncio.Task[Any]]:
    """Returns kopf's tasks. One of them ends on SIGTERM or Ctrl-C, or when kopf fails."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        session = login.session(aiohttp.ClientTimeout())
        return kopf.AiohttpSession(server=login.server, aiohttp_session=session)

    async def remember(*, event: Any, param: Any = None, **_: Any) -> None:
        resync.heard(param, relisted=event["type"] is None)
        if event["type"] == "DELETED":
            cache.remove(param, event["object"])
        else:
            cache.put(param, event["object"])

    for kind in WATCHED:
        on_event = kopf.on.event(
            kind.api_version, kind.plural, id=kind.plural, param=kind, registry=registry
        )
        on_event(remember)

    # Not `kopf.operator`, which on its way out waits five seconds for every other task.
    return await kopf.spawn_tasks(
        registry=registry,
        settings=_settings(),
        standalone=True,
        identity="inferpool",  # type: ignore[arg-type]  # its default needs a line in /etc/passwd
        clusterwide=namespaces == [""],
        namespaces=list(filter(None, namespaces)),
    )
