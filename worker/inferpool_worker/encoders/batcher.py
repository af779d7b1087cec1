"""Batches texts of like length across requests, on a thread of its own."""

import asyncio
import bisect
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from inferpool.errors import ApiError
from inferpool_worker.arrays import Floats

log = logging.getLogger(__name__)

_BATCH_TOKENS = 1024  # more is no faster, and makes other requests wait
_SHORTEST_SHARE = 0.8  # of a batch's longest text; bounds the padding
_FREE_PADDING = 4


@dataclass(eq=False)
class _Request:
    texts: list[list[int]]
    future: "asyncio.Future[Floats]"
    left: list[tuple[int, int]]  # (length, index) of the texts still to run, in order
    results: dict[int, Floats] = field(default_factory=dict)


class Batcher:
    def __init__(
        self, run: Callable[[list[list[int]]], list[Floats]], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._run, self._loop = run, loop
        self._inbox: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._turns: deque[_Request] = deque()
        threading.Thread(target=self._work, name="encoder", daemon=True).start()

    async def run(self, texts: list[list[int]]) -> Floats:
        """A row for each text. Cancelling drops those that have not run."""
        left = sorted((len(text), index) for index, text in enumerate(texts))
        request = _Request(texts, self._loop.create_future(), left)
        self._inbox.put(request)
        return await request.future

    def _work(self) -> None:
        while True:
            while not (self._turns and self._inbox.empty()):
                self._turns.append(self._inbox.get())
            if batch := self._next_batch():
                self._run_batch(batch)
            # Requests take turns to lead a batch, so a large one holds up no other.
            self._turns.rotate(-1)
            self._turns = deque(r for r in self._turns if r.left and not r.future.done())

    def _next_batch(self) -> list[tuple[_Request, int]]:
        longest = self._turns[0].left[-1][0]
        shortest = min(longest * _SHORTEST_SHARE, longest - _FREE_PADDING)
        room, batch = max(_BATCH_TOKENS // longest, 1), list[tuple[_Request, int]]()
        for request in self._turns:
            end = bisect.bisect_left(request.left, (longest + 1, 0))
            start = max(bisect.bisect_left(request.left, (shortest, 0)), end - room + len(batch))
            batch += [(request, index) for _, index in request.left[start:end]]
            del request.left[start:end]
        return batch

    def _run_batch(self, batch: list[tuple[_Request, int]]) -> None:
        try:
            rows = self._run([request.texts[index] for request, index in batch])
        except Exception:
            log.exception("a batch failed")
            for request, _ in batch:
                request.left.clear()
                failure = ApiError(500, "the model failed; the worker's log says why")
                self._loop.call_soon_threadsafe(_settle, request.future, failure)
            return
        for (request, index), row in zip(batch, rows, strict=True):
            request.results[index] = row
            if len(request.results) == len(request.texts):
                result = np.stack([request.results[i] for i in range(len(request.texts))])
                self._loop.call_soon_threadsafe(_settle, request.future, result)


def _settle(future: "asyncio.Future[Floats]", outcome: Floats | ApiError) -> None:
    if future.done():
        return
    if isinstance(outcome, ApiError):
        future.set_exception(outcome)
    elif np.isfinite(outcome).all():
        future.set_result(outcome)
    else:
        future.set_exception(ApiError(500, "the model produced values that are not finite"))
