"""A request's link between the event loop and the engine's thread."""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from inferpool.errors import ApiError
from inferpool.keys.tenant import Tenant
from inferpool_worker.events import Delta
from inferpool_worker.generation import Generation
from inferpool_worker.tenancy import CALLER


@dataclass(eq=False)
class Job:
    generations: list[Generation]
    deadline: float = math.inf  # by time.monotonic
    priority: float = 0.5  # among its tenant's jobs
    tenant: Tenant = field(default_factory=CALLER.get)
    # Set on the event loop and read by the engine at its next step.
    cancelled: bool = False
    # The engine's own: whether any choice has a token yet.
    started: bool = False
    _arrived: list[Delta] = field(default_factory=list)
    _error: ApiError | None = None
    _waiter: "asyncio.Future[None] | None" = None

    async def next_deltas(self) -> list[Delta]:
        """All that have arrived since the last call, at least one."""
        while not self._arrived:
            if self._error:
                raise self._error
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        deltas, self._arrived = self._arrived, []
        return deltas

    def receive(self, news: Delta | ApiError) -> None:
        if isinstance(news, Delta):
            self._arrived.append(news)
        else:
            self._error = news
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


Mail = list[tuple[Job, Delta | ApiError]]


def deliver(mail: Iterable[tuple[Job, Delta | ApiError]]) -> None:
    for job, news in mail:
        job.receive(news)
