"""A stream between two workers: where it may go on, and how it ends if it cannot."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager

from inferpool.errors import ApiError
from inferpool_router.relay.call import Call
from inferpool_router.relay.events import error_event
from inferpool_router.selection.picker import Lease
from inferpool_router.upstream.outbox import Outbox

KEEP_ALIVE_SECONDS = 10.0
# Ahead of all that have not begun. The queue never refuses a ticket that has a rank.
FIRST_IN_LINE = -math.inf, 0


def keep_to_weights(call: Call, lease: Lease, weights: str | None) -> None:
    needs = call.needs
    needs.model, needs.weights, needs.home = lease.model, weights, lease.pool.key


@contextmanager
def kept_alive(call: Call, outbox: Outbox) -> Iterator[None]:
    """Comments keep proxies and clients from closing a stream that waits for a worker."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        _send(call, b": waiting for a worker\n\n", False, outbox)
        timer = loop.call_later(KEEP_ALIVE_SECONDS, tick)

    timer = loop.call_later(KEEP_ALIVE_SECONDS, tick)
    try:
        yield
    finally:
        timer.cancel()


async def end_with(call: Call, error: ApiError, outbox: Outbox) -> None:
    _send(call, error_event(call.path, error), True, outbox)
    await asyncio.sleep(0)  # so that it is out before the connection is closed


def _send(call: Call, data: bytes, last: bool, outbox: Outbox) -> None:
    if transport := call.request.protocol.transport:
        outbox.write(transport, call.framed(data, last))
