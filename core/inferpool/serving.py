"""What the HTTP servers share: listening, stopping and error replies."""

import asyncio
import logging
import os
import resource
import signal
import socket
from contextlib import suppress
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from inferpool.errors import ApiError, StartupError

BACKLOG = 4096
# The kernel would take megabytes for a caller that has stopped reading, and so hide it.
_UNSENT_BYTES = 256 << 10
# Portable builds of Python for Linux lack the name.
_TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)

# aiohttp logs the text of a malformed request, which may be a key or a prompt.
logging.getLogger("aiohttp.server").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


async def listen(runner: web.BaseRunner, host: str, port: int) -> None:
    # The usual soft limit is 1,024, which a few idle callers could use up.
    with suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 20), hard))
    site = web.TCPSite(runner, host, port, backlog=BACKLOG)
    try:
        await site.start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(f"cannot listen on {host}:{port}: {cause}") from error
    for listener in cast(asyncio.Server, site._server).sockets:
        listener.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _UNSENT_BYTES)


def stop_signal() -> asyncio.Event:
    """An event that SIGTERM or Ctrl-C sets."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


def error_response(error: ApiError, route: str) -> web.Response:
    return web.Response(
        status=error.status,
        body=error.body(route),
        headers=error.headers,
        content_type="application/json",
    )
