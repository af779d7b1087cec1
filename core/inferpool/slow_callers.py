"""Limits on callers that hold a connection, and the memory behind it, while they do nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from inferpool.errors import ApiError

# The longest pause in a body, and the longest wait for a connection's first request.
SEND_SECONDS = 10.0
# How long a reply may wait for a caller that takes none of it.
READ_SECONDS = 30.0
_SLOWEST_BYTES_PER_SECOND = 16 << 10
_LONGEST_UPLOAD_SECONDS = 300


@asynccontextmanager
async def keeping_pace(declared: int) -> AsyncIterator[Callable[[int], None]]:
    """Around the reading of a body. Yields what to call with the size of each piece.

    A declared length may reserve memory, so the more is declared, the faster it must come.
    """
    rate = max(_SLOWEST_BYTES_PER_SECOND, declared / _LONGEST_UPLOAD_SECONDS)
    now = asyncio.get_running_loop().time

    def arrived(size: int) -> None:
        earned = (deadline.when() or 0) + size / rate
        deadline.reschedule(min(earned, now() + SEND_SECONDS))

    try:
        async with asyncio.timeout(SEND_SECONDS) as deadline:
            yield arrived
    except TimeoutError:
        message = f"the request body paused, or arrived at less than {rate / 1024:.0f} KiB/s"
        raise ApiError(408, message, code="timeout") from None


async def drop_stalled(runner: web.BaseRunner, read_seconds: float) -> None:
    """Ends connections that never finish a first request's head, or have stopped reading.

    One sweep for all, so that a request pays nothing for it.
    """
    # Since when each has been silent, or has had this many bytes waiting.
    stalled: dict[web.RequestHandler, tuple[int, float]] = {}
    while runner.server:
        before, stalled, now = stalled, {}, time.monotonic()
        # Unlike `connections`, this holds the transports that are closing with bytes unsent.
        for connection, transport in list(runner.server._connections.items()):
            unsent = transport.get_write_buffer_size()
            if unsent or not connection._request_count:
                had, since = before.get(connection, (unsent, now))
                stalled[connection] = unsent, since if had == unsent else now
                if now - stalled[connection][1] > (read_seconds if unsent else SEND_SECONDS):
                    transport.abort()
        await asyncio.sleep(SEND_SECONDS / 5)
