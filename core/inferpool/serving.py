"""What the HTTP servers share: listening, stopping and error replies."""

import asyncio
import os
import signal

from aiohttp import web

from inferpool.errors import ApiError, StartupError

BACKLOG = 4096


async def listen(runner: web.BaseRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(f"cannot listen on {host}:{port}: {cause}") from error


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
