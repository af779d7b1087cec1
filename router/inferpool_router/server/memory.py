"""One budget for all request bodies in memory, so that a burst of uploads cannot kill the pod."""

import asyncio
from collections import deque
from contextlib import suppress
from pathlib import Path

from inferpool.errors import ApiError

MIB = 1 << 20
_DEFAULT_BYTES = 1024 * MIB
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_IDLE_ROUTER_BYTES = 64 * MIB
# Bodies up to this size never wait behind uploads, which must leave an eighth of the budget.
_SMALL_BODY = 256 << 10
# Each waiting upload pins its connection's read buffer.
_MAX_WAITING = 64
_MAX_WAIT_SECONDS = 30


def default_budget() -> int:
    """At most half of what the container leaves; the rest is for sockets and brief copies."""
    for name in _LIMIT_FILES:
        with suppress(OSError, ValueError):
            spare = int(Path(name).read_text()) - _IDLE_ROUTER_BYTES
            return max(8 * MIB, min(_DEFAULT_BYTES, spare // 2))
    return _DEFAULT_BYTES


class MemoryBudget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.largest_body = size - size // 8
        self.used = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def try_take(self, size: int) -> bool:
        if size <= _SMALL_BODY:
            fits = self.used + size <= self.size
        else:
            fits = not self._waiting and self.used + size <= self.largest_body
        if fits:
            self.used += size
        return fits

    def grow(self, size: int, total: int) -> None:
        """For a body of unknown length. It cannot wait: two of them could wait for each other."""
        if self.used + size > (self.size if total <= _SMALL_BODY else self.largest_body):
            raise _exhausted()
        self.used += size

    async def wait_for(self, size: int) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            raise _exhausted()
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((size, turn))
        try:
            await asyncio.wait([turn], timeout=_MAX_WAIT_SECONDS)
            if not turn.done():
                raise _exhausted()
        except BaseException:
            if not turn.done():
                self._waiting.remove((size, turn))
            self.give_back(size if turn.done() else 0)
            raise

    def give_back(self, size: int) -> None:
        self.used -= size
        while self._waiting and self.used + self._waiting[0][0] <= self.largest_body:
            size, turn = self._waiting.popleft()
            self.used += size
            turn.set_result(None)


def _exhausted() -> ApiError:
    message = "the router's memory for request bodies is in use; try again shortly"
    return ApiError(429, message, code="router_overloaded", retry_after=1)
