"""Runs one piece of work for each key: never twice at once, and again after a failure."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from inferpool.logs import fields
from inferpool_operator import metrics
from inferpool_operator.kube.api import FAILURES
from inferpool_operator.objects import Key

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 15.0
# In a burst the rest wait here, where urgent work can pass them, and not for a connection.
AT_ONCE = 32


class WorkQueue:
    """`work` returns the seconds after which it wants to run again, or None."""

    def __init__(self, work: Callable[[Key], Awaitable[float | None]]) -> None:
        self._work = work
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._waiting: OrderedDict[Key, None] = OrderedDict()
        self._woken_meanwhile: dict[Key, bool] = {}  # and whether urgently
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._retry_seconds: dict[Key, float] = {}
        self._closed = False

    def wake(self, key: Key, *, urgent: bool = False) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key in self._running:
            self._woken_meanwhile[key] = urgent or self._woken_meanwhile.get(key, False)
        elif len(self._running) >= AT_ONCE and not urgent:
            self._waiting[key] = None
        elif not self._closed:
            self._waiting.pop(key, None)
            self._running[key] = asyncio.create_task(self._run(key))

    def close(self) -> None:
        self._closed = True
        for task in self._running.values():
            task.cancel()

    async def _run(self, key: Key) -> None:
        try:
            with metrics.RECONCILE_SECONDS.time():
                delay = await self._work(key)
            self._retry_seconds.pop(key, None)
        except Exception as error:
            delay = self._retry_seconds.get(key, FIRST_RETRY_SECONDS)
            self._retry_seconds[key] = min(2 * delay, LONGEST_RETRY_SECONDS)
            metrics.RECONCILE_ERRORS.inc()
            details = fields(pool=str(key), error=str(error) or repr(error))
            log.warning("will retry", extra=details, exc_info=not isinstance(error, FAILURES))
        finally:
            del self._running[key]

        if self._waiting and len(self._running) < AT_ONCE:
            self.wake(next(iter(self._waiting)))
        if key in self._woken_meanwhile:
            self.wake(key, urgent=self._woken_meanwhile.pop(key))
        elif delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.wake, key)
