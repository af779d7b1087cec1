"""Tuning of the garbage collector and the allocator, so that a burst leaves no memory behind."""

import asyncio
import ctypes
import gc
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def collect_rarely() -> None:
    """Requests free their objects themselves. Collections would only walk over live ones."""
    gc.freeze()
    gc.set_threshold(10_000)


async def recycle(is_due: Callable[[], bool] = lambda: True) -> None:
    """Reuse freed memory, and return it to the system in each second in which that is due.

    Left alone, glibc maps fresh pages for most large bodies, and faulting those in costs more
    than all else that is done with them. It also keeps what a burst of small ones has left.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return
    libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    while True:
        await asyncio.sleep(1)
        if is_due():
            libc.malloc_trim(0)
