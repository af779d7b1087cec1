"""How busy the router is, and whether it is stopping."""

import asyncio
import time

# Requests may still be on their way when the signal comes.
QUIET_SECONDS = 0.5


class Activity:
    def __init__(self) -> None:
        self.requests = 0
        self.last_ended = time.monotonic()
        self.draining = False

    def idle_seconds(self) -> float:
        return 0 if self.requests else time.monotonic() - self.last_ended

    async def drain(self, seconds: float, linger: float) -> None:
        """Returns once the router has been idle for a moment, or for `linger` from now on.

        Meanwhile each reply closes its connection, so none is closed under a caller that uses it.
        """
        self.draining = True
        deadline = time.monotonic() + linger + seconds
        if linger:
            self.last_ended = time.monotonic()
        while self.idle_seconds() < (linger or QUIET_SECONDS) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
