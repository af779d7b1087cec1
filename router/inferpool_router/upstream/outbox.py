"""Small writes, gathered until the event loop has handled everything that is ready.

A run of sends wakes each peer once instead of once a send, which is much of what a send costs.
"""

import asyncio

SMALL_BYTES = 16 << 10


class Outbox:
    def __init__(self) -> None:
        self._call_soon = asyncio.get_running_loop().call_soon
        self._writes: list[tuple[asyncio.Transport, bytes]] = []

    def write(self, transport: asyncio.Transport, data: bytes) -> None:
        """It is sent before any callback or task that is scheduled after this call runs."""
        if not self._writes:
            self._call_soon(self._flush)
        self._writes.append((transport, data))
        if len(data) > SMALL_BYTES:
            self._flush()  # so that back-pressure is felt at once

    def _flush(self) -> None:
        writes, self._writes = self._writes, []
        for transport, data in writes:
            if not transport.is_closing():
                transport.write(data)
