"""KV blocks, and the tree of prefixes through which sequences find and share them."""

import heapq
import itertools
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from inferpool_worker.sampling.fields import DEFAULT_RETENTION

BLOCK_TOKENS = 16


@dataclass(eq=False, slots=True)
class Block:
    id: int
    users: int = 1
    # In the tree, a block holds the KV of these tokens (as bytes) after those of its ancestors.
    tokens: bytes = b""
    parent: "Block | None" = None
    children: dict[bytes, "Block"] = field(default_factory=dict)
    priority: int = DEFAULT_RETENTION
    priority_seconds: float | None = None
    released: int = 0  # when it was last released, in the order of all releases


class BlockPool:
    """Unused blocks in the tree stay until their room is needed."""

    def __init__(self, size: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.size = size
        self.in_use = 0
        self._clock = clock
        self._free = list(reversed(range(size)))
        self._roots: dict[Hashable, Block] = {}
        self._order = itertools.count(1)
        # Heaps of (key, release, block). Entries go stale, and are checked when they come up.
        self._evictable: list[tuple[int, int, int, Block]] = []
        self._expiring: list[tuple[float, int, int, Block]] = []

    @property
    def available(self) -> int:
        return self.size - self.in_use

    def root(self, scope: Hashable) -> Block:
        return self._roots.setdefault(scope, Block(-1))

    def allocate(self) -> Block:
        self.in_use += 1
        return Block(self._free.pop() if self._free else self._evict())

    def acquire(self, block: Block) -> None:
        self.in_use += not block.users
        block.users += 1

    def release(self, block: Block) -> None:
        block.users -= 1
        if block.users:
            return
        self.in_use -= 1
        if block.parent is None:
            self._free.append(block.id)
            return
        block.released = next(self._order)
        if block.priority_seconds is not None:
            expiry = self._clock() + block.priority_seconds
            heapq.heappush(self._expiring, (expiry, block.released, next(self._order), block))
        self._offer(block)
        if len(self._evictable) + len(self._expiring) > 4 * self.size:
            self._drop_stale_entries()

    def expire(self) -> None:
        """Return blocks whose duration has passed to the default priority."""
        while self._expiring and self._expiring[0][0] <= self._clock():
            _, released, _, block = heapq.heappop(self._expiring)
            if _untouched(block, released):
                block.priority, block.priority_seconds = DEFAULT_RETENTION, None
                self._offer(block)

    def _offer(self, block: Block) -> None:
        if not block.users and not block.children:
            entry = (block.priority, block.released, next(self._order), block)
            heapq.heappush(self._evictable, entry)

    def _evict(self) -> int:
        self.expire()
        while True:
            priority, released, _, block = heapq.heappop(self._evictable)
            parent = block.parent
            current = _untouched(block, released) and priority == block.priority
            if parent and current and not block.children:
                del parent.children[block.tokens]
                block.parent = None
                self._offer(parent)
                return block.id

    def _drop_stale_entries(self) -> None:
        self._evictable = sorted(e for e in self._evictable if _untouched(e[3], e[1]))
        self._expiring = sorted(e for e in self._expiring if _untouched(e[3], e[1]))


def _untouched(block: Block, released: int) -> bool:
    return block.parent is not None and not block.users and block.released == released
