"""The one path from a request to its answer: get a worker, try it, and try again if need be."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from inferpool.errors import ApiError
from inferpool.logs import fields
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.watchdog import require_life
from inferpool_router.fleet.worker import State
from inferpool_router.metrics import Metrics
from inferpool_router.relay.attempt import Attempt, Continuation, Outcome, failed_in_mid_stream
from inferpool_router.relay.call import Call
from inferpool_router.relay.journal import Allowance
from inferpool_router.relay.request_bytes import request_bytes
from inferpool_router.relay.resumption import FIRST_IN_LINE, end_with, keep_to_weights, kept_alive
from inferpool_router.selection.no_worker import no_worker
from inferpool_router.selection.picker import Lease, Picker
from inferpool_router.selection.queue import Queue, Ticket
from inferpool_router.server.memory import MemoryBudget
from inferpool_router.settings import Settings
from inferpool_router.upstream.origin import Unreachable
from inferpool_router.upstream.outbox import Outbox

log = logging.getLogger(__name__)

# A worker ends a request at the body's `timeout` itself, with the part that it has.
_TIMEOUT_GRACE_SECONDS = 5
# A request that was on this many workers when they died may be what kills them.
_MAX_DEATHS = 2
_DEATHS = Outcome.FAILED, Outcome.INTERRUPTED
_FAILURES = *_DEATHS, Outcome.UNAVAILABLE
_LIMITED_PAUSE_SECONDS = 0.5
_OWN_HEADERS = (
    b"x-request-id: %b\r\nx-inferpool-pool: %b\r\n"
    b"x-inferpool-worker: %b\r\nx-inferpool-attempts: %d\r\n"
)


class Relay:
    def __init__(
        self,
        settings: Settings,
        fleet: Fleet,
        picker: Picker,
        queue: Queue,
        metrics: Metrics,
        budget: MemoryBudget,
    ) -> None:
        self._max_attempts = settings.max_attempts
        self._timeout = settings.request_timeout
        self._fleet = fleet
        self._picker = picker
        self._queue = queue
        self._metrics = metrics
        self._outbox = Outbox()
        allowance = self._allowance = Allowance(budget)
        metrics.gauge("journal_bytes", "Kept so that streams can resume.", lambda: allowance.used)
        self._stopped: ApiError | None = None
        # Header lines to add to each reply.
        self.more_headers: Callable[[], bytes] = bytes

    def deliver(self, call: Call) -> Awaitable[None]:
        """Ends once a worker's reply has been written to the caller, or raises ApiError."""
        if self._timeout is None and call.needs.timeout is None:
            return self._try_workers(call)
        return self._try_in_time(call)

    async def _try_in_time(self, call: Call) -> None:
        own = call.needs.timeout and call.needs.timeout + _TIMEOUT_GRACE_SECONDS
        try:
            async with asyncio.timeout(_left(call, self._timeout, own)) as call.deadline:
                return await self._try_workers(call)
        except TimeoutError:
            raise _too_late(call) from None

    def stop(self) -> None:
        """End every request now, each with an error that its caller understands."""
        message = "the router is shutting down"
        self._stopped = ApiError(503, message, code="shutting_down", retry_after=1)
        self._queue.refuse_all(self._stopped)
        for worker in self._fleet.workers.values():
            worker.origin.close(message)

    async def _try_workers(self, call: Call) -> None:
        failures = deaths = 0
        try:
            while self._stopped is None:
                lease = call.lease = self._picker.pick(call.needs) or await self._wait(call)
                call.attempts += 1
                weights = lease.worker.group.weights  # it leaves its group when its pod goes
                try:
                    send = self._send_if_alive if deaths else self._send
                    outcome, cause = await send(call, lease)
                    if outcome is Outcome.DELIVERED:
                        lease.worker.strikes = 0
                        if deaths and call.needs.weights:
                            self._metrics.interruptions[
                                lease.model, lease.pool.name, "resumed"
                            ] += 1
                        return
                    # Before the release, which would let a waiting request go the same way.
                    self._note(call, lease, outcome, cause)
                finally:
                    self._picker.release(lease)
                if outcome is Outcome.BROKEN:
                    return
                # A request that never reached a worker has put no load on one, and costs no try.
                failures += outcome in _FAILURES
                deaths += outcome in _DEATHS
                if outcome is Outcome.INTERRUPTED:
                    keep_to_weights(call, lease, weights)
                    call.ticket = _ticket(call)  # the hold time starts again
                    call.ticket.rank = FIRST_IN_LINE
                if outcome is Outcome.FULL or outcome is Outcome.LIMITED:
                    self._check_hold_time(call, lease)
                elif why := self._why_give_up(call, outcome, failures, deaths):
                    message = f"{why}; the last worker was {lease.worker.name}: {cause}"
                    raise self._stopped or ApiError(502, message, code="worker_failed")
                if outcome is Outcome.LIMITED:
                    await asyncio.sleep(_LIMITED_PAUSE_SECONDS)
            raise self._stopped
        except ApiError as error:
            if not call.journal:
                raise
            await self._end_stream(call, error)
        finally:
            if call.journal:
                call.journal.release()

    async def _wait(self, call: Call) -> Lease:
        call.ticket = call.ticket or _ticket(call)
        start = time.monotonic()
        try:
            with kept_alive(call, self._outbox) if call.journal else nullcontext():
                async with asyncio.timeout(_left(call, call.needs.timeout)):
                    lease = await self._queue.wait(call.ticket)
        except TimeoutError:
            raise _too_late(call) from None
        self._metrics.queue_seconds[lease.model, lease.pool.name].add(time.monotonic() - start)
        return lease

    async def _end_stream(self, call: Call, error: ApiError) -> None:
        lease = call.lease
        assert lease is not None
        self._metrics.setbacks[lease.model, lease.pool.name, lease.worker.name, "broken"] += 1
        self._metrics.interruptions[lease.model, lease.pool.name, "lost"] += 1
        request_id = call.request_id.decode(errors="replace")
        log.warning("stream not resumed", extra=fields(request_id=request_id, error=error.code))
        await end_with(call, failed_in_mid_stream(error.message, error.code), self._outbox)

    async def _send_if_alive(self, call: Call, lease: Lease) -> tuple[Outcome, str]:
        """Workers die together when their node does, and that must not cost the last try."""
        try:
            await require_life(lease.worker)
        except Unreachable as error:
            return Outcome.UNREACHED, str(error)
        return await self._send(call, lease)

    async def _send(self, call: Call, lease: Lease) -> tuple[Outcome, str]:
        origin = lease.worker.origin
        connection = origin.reuse()
        # If a connection that seemed stale broke because the worker died, the try counts.
        unreached = Outcome.UNREACHED
        while True:
            try:
                connection = connection or await origin.connect()
            except Unreachable as error:
                return unreached, str(error)
            attempt = (Continuation if call.journal else Attempt)(
                call, lease.worker, connection, self._outbox, self._allowance, self._begin_reply
            )
            try:
                connection.send(*request_bytes(call, lease), attempt, self._outbox)
                outcome = await attempt.done
            finally:
                origin.give_back(connection)
            if outcome is not Outcome.FAILED or not connection.was_stale or self._stopped:
                return outcome, attempt.cause
            connection, unreached = None, Outcome.FAILED

    def _begin_reply(self, call: Call) -> bytes:
        lease = call.lease
        assert lease is not None
        call.body.release()
        if call.deadline is not None:
            call.deadline.reschedule(None)
        pool = lease.pool.name
        self._metrics.first_byte_seconds[lease.model, pool].add(time.monotonic() - call.started)
        values = call.request_id, pool.encode(), lease.worker.name.encode(), call.attempts
        return _OWN_HEADERS % values + self.more_headers()

    def _note(self, call: Call, lease: Lease, outcome: Outcome, cause: str) -> None:
        worker, reason = lease.worker, outcome.name.lower()
        self._metrics.setbacks[lease.model, lease.pool.name, worker.name, reason] += 1
        if outcome is Outcome.FULL:
            self._picker.throttle(worker)
        elif self._stopped is None and outcome not in (Outcome.LIMITED, Outcome.REFUSED):
            request_id = call.request_id.decode(errors="replace")
            details = fields(request_id=request_id, worker=worker.name, outcome=reason, cause=cause)
            log.warning("attempt failed", extra=details)
            worker.strikes += worker.state is State.READY
            self._fleet.set_aside(worker, cause)

    def _check_hold_time(self, call: Call, lease: Lease) -> None:
        """Workers that are slow to refuse could pass a request round without it ever queueing."""
        since = call.ticket.since if call.journal and call.ticket else call.started
        waited = time.monotonic() - since
        if call.attempts >= self._max_attempts and waited > lease.pool.hold_seconds:
            raise no_worker(waited, f"every worker of {lease.model!r} is busy")

    def _why_give_up(self, call: Call, outcome: Outcome, failures: int, deaths: int) -> str | None:
        if deaths >= _MAX_DEATHS:
            return f"every attempt failed, and {deaths} workers died or hung with this request"
        if failures >= self._max_attempts or outcome is Outcome.REFUSED:
            return "every attempt failed"
        if call.journal:
            return None if call.journal.body else "the router had no memory left to resume it"
        # A pool's workers are replaced, which is worth waiting for. Static ones are not.
        plan = self._picker.plan(call.needs)
        replaced = plan.error or any(candidate.pool.claim for candidate in plan.candidates)
        return None if replaced or plan.has_ready_worker else "every attempt failed"


def _ticket(call: Call) -> Ticket:
    return Ticket(call.needs, call.body.size)


def _too_late(call: Call) -> ApiError:
    message = f"the deadline passed after {time.monotonic() - call.started:.1f} s"
    return ApiError(504, message, code="timeout")


def _left(call: Call, *limits: float | None) -> float | None:
    shortest = min(filter(None, limits), default=None)
    return shortest and call.started + shortest - time.monotonic()
