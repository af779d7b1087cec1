"""Settings of the process itself: the garbage collector and the allocator."""

import asyncio
import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune() -> None:
    # Requests free their objects themselves. Collections would only walk over live ones.
    gc.freeze()
    gc.set_threshold(10_000)


async def recycle_memory() -> None:
    """Reuse freed memory for a second, then return it to the system.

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
        libc.malloc_trim(0)
