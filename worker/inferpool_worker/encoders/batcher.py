"""Batches inputs of equal length across requests, on a thread of its own."""

import asyncio
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from inferpool.errors import ApiError
from inferpool.keys.tenant import Tenant
from inferpool_worker.encoders.padding import BATCH_TOKENS
from inferpool_worker.tenancy import CALLER

log = logging.getLogger(__name__)

Input = TypeVar("Input")
Result = TypeVar("Result")


@dataclass(eq=False)
class _Request(Generic[Input, Result]):
    inputs: Sequence[Input]
    future: "asyncio.Future[list[Result]]"
    left: dict[int, list[int]]  # the indices of the inputs still to run, by their length
    results: dict[int, Result] = field(default_factory=dict)
    tenant: Tenant = field(default_factory=CALLER.get)


class Batcher(Generic[Input, Result]):
    def __init__(
        self,
        run: Callable[[list[Input]], list[Result]],
        length: Callable[[Input], int],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        """`length` counts an input's tokens, padding included."""
        self._run, self._length, self._loop = run, length, loop
        self._inbox: queue.SimpleQueue[_Request[Input, Result]] = queue.SimpleQueue()
        self._turns: deque[_Request[Input, Result]] = deque()
        threading.Thread(target=self._work, name="encoder", daemon=True).start()

    async def run(self, inputs: Sequence[Input]) -> list[Result]:
        """A result for each input. Cancelling drops those that have not run."""
        request = _Request[Input, Result](inputs, self._loop.create_future(), {})
        for index, item in enumerate(inputs):
            request.left.setdefault(self._length(item), []).append(index)
        self._inbox.put(request)
        return await request.future

    def _work(self) -> None:
        leader = None
        while True:
            while not (self._turns and self._inbox.empty()):
                self._turns.append(self._inbox.get())
            waiting = (r for r in self._turns if not r.future.done())
            # Tenants take turns too, within a priority.
            self._turns = deque(
                sorted(waiting, key=lambda r: (-r.tenant.limits.priority, r.tenant is leader))
            )
            if not self._turns:
                continue
            leader = self._turns[0].tenant
            self._run_batch(self._next_batch())
            # Requests take turns to lead a batch, so a large one holds up no other.
            self._turns.rotate(-1)
            self._turns = deque(r for r in self._turns if r.left)

    def _next_batch(self) -> list[tuple[_Request[Input, Result], int]]:
        length = next(iter(self._turns[0].left))
        room = max(BATCH_TOKENS // length, 1)
        batch: list[tuple[_Request[Input, Result], int]] = []
        for request in self._turns:
            while length in request.left and len(batch) < room:
                batch.append((request, request.left[length].pop()))
                if not request.left[length]:
                    del request.left[length]
        return batch

    def _run_batch(self, batch: list[tuple[_Request[Input, Result], int]]) -> None:
        try:
            results = self._run([request.inputs[index] for request, index in batch])
        except Exception:
            log.exception("a batch failed")
            for request, _ in batch:
                request.left.clear()
        else:
            for (request, index), result in zip(batch, results, strict=True):
                request.results[index] = result
        if ended := {request for request, _ in batch if not request.left}:
            self._loop.call_soon_threadsafe(self._settle, ended)

    def _settle(self, requests: set[_Request[Input, Result]]) -> None:
        for request in requests:
            if request.future.done():
                continue
            if len(request.results) == len(request.inputs):
                request.future.set_result([result for _, result in sorted(request.results.items())])
            else:
                failure = ApiError(500, "the model failed; the worker's log says why")
                request.future.set_exception(failure)
