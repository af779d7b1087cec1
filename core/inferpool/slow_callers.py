"""Limits on callers that hold a connection, and the memory behind it, while they do nothing."""

import asyncio
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from inferpool.errors import ApiError

# The longest pause in a body, and the longest that a request's head may take.
SEND_SECONDS = 10.0
# How long a reply may wait for a caller that takes none of it.
READ_SECONDS = 30.0
_SLOWEST_BYTES_PER_SECOND = 16 << 10
_LONGEST_UPLOAD_SECONDS = 300
_CONNECTIONS_AT_ONCE = 100
# tcpi_last_data_sent and tcpi_last_data_recv of Linux's struct tcp_info: milliseconds ago.
_LAST_DATA = struct.Struct("44xI4xI")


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
    """Ends connections that do not finish a request's head, or have stopped reading.

    One sweep for all, so that a request pays nothing for it.
    """
    # For each that may be stalled: its requests and unsent bytes, and since when they stand so.
    suspects: dict[web.RequestHandler, tuple[tuple[int, int], float]] = {}
    while runner.server:
        before, suspects, now = suspects, {}, time.monotonic()
        # Unlike `connections`, this holds the transports that are closing with bytes unsent.
        for count, (connection, transport) in enumerate(list(runner.server._connections.items())):
            if not count % _CONNECTIONS_AT_ONCE:
                await asyncio.sleep(0)
            unsent = transport.get_write_buffer_size()
            if unsent or _owes_a_head(connection, transport):
                state = connection._request_count, unsent
                earlier, since = before.get(connection, (state, now))
                suspects[connection] = state, since if earlier == state else now
                if now - suspects[connection][1] > (read_seconds if unsent else SEND_SECONDS):
                    transport.abort()
        await asyncio.sleep(SEND_SECONDS / 5)


def _owes_a_head(connection: web.RequestHandler, transport: asyncio.Transport) -> bool:
    if connection._request_in_progress or transport.is_closing():
        return False
    if not connection._request_count or sys.platform != "linux":
        return not connection._request_count
    # The parser does not tell of half a head. The kernel knows whether the caller spoke last.
    with suppress(OSError):
        raw = transport.get_extra_info("socket")
        info = raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA.size)
        since_sent, since_received = _LAST_DATA.unpack(info)
        return bool(since_received < since_sent)
    return False
