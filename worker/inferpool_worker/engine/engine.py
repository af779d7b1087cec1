"""Runs the scheduler on a thread of its own, so that the event loop never waits for the model."""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from inferpool_worker import metrics
from inferpool_worker.engine.job import Job, Mail, deliver
from inferpool_worker.engine.scheduler import Scheduler
from inferpool_worker.sampling.summary import Step

# A step takes a bounded chunk of any prompt, so one this long has hung.
_STUCK_SECONDS = 120


class Engine:
    def __init__(self, scheduler: Scheduler, loop: asyncio.AbstractEventLoop) -> None:
        self._scheduler, self._loop = scheduler, loop
        self._inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._step_began = math.inf
        self._outbox: Mail = []
        # The event loop takes the GIL to write replies. A GPU would stand idle for that long, so
        # there the mail waits until the next step is launched.
        self._posts_at_launch = False
        if isinstance(scheduler.runner, Step):
            self._posts_at_launch, scheduler.runner.before_launch = True, self._post
        pool = scheduler.cache.pool
        metrics.KV_USAGE.set_function(lambda: pool.in_use / pool.size)
        self.thread = threading.Thread(target=self._work, name="engine", daemon=True)
        self.thread.start()

    @property
    def is_stuck(self) -> bool:
        return time.perf_counter() - self._step_began > _STUCK_SECONDS

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        """Leaving the block, for any reason, frees the job's sequences at the next step."""
        self._inbox.put(job)
        try:
            yield
        finally:
            job.cancelled = True

    def _post(self) -> None:
        if mail := self._outbox:
            self._outbox = []
            self._loop.call_soon_threadsafe(deliver, mail)

    def _work(self) -> None:
        while True:
            while not (self._scheduler.busy and self._inbox.empty()):
                self._scheduler.add(self._inbox.get())
            self._step_began = time.perf_counter()
            mail = self._scheduler.step()
            self._post()  # in case that step launched nothing
            self._outbox = mail
            if not (self._posts_at_launch and self._scheduler.busy):
                self._post()
            metrics.STEP_SECONDS.observe(time.perf_counter() - self._step_began)
            self._step_began = math.inf
