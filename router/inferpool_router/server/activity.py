"""How busy the router is, and whether it is stopping."""

import asyncio
import time

# Requests may still be on their way when the signal comes.
_QUIET_SECONDS = 0.5


class Activity:
    def __init__(self) -> None:
        self.requests = 0
        self.last_ended = time.monotonic()
        self.draining = False

    def idle_seconds(self) -> float:
        return 0 if self.requests else time.monotonic() - self.last_ended

    async def drain(self, seconds: float, linger: bool) -> None:
        """Returns once the router has been idle for a moment; with `linger`, from now on."""
        self.draining = True
        deadline = time.monotonic() + seconds
        if linger:
            self.last_ended = time.monotonic()
        while self.idle_seconds() < _QUIET_SECONDS and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
