"""Requests that wait for a worker: by priority, then fairly between tenants, then by arrival."""

import asyncio
import itertools
import math
import time
from bisect import insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from inferpool.claims import PoolKey
from inferpool.errors import ApiError
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Pool
from inferpool_router.metadata.needs import Needs
from inferpool_router.selection.picker import Lease, Picker, PlanKey, plan_key
from inferpool_router.selection.plan import Plan


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's place. It keeps it, and its clock runs on, if it must queue again."""

    needs: Needs
    size: int
    tenant: bytes
    since: float = field(default_factory=time.monotonic)
    # Priority (negated), round and arrival.
    rank: tuple[float, int, int] = (0, 0, 0)
    turn: asyncio.Future[Lease | ApiError] = field(init=False)


class Queue:
    def __init__(self, fleet: Fleet, picker: Picker, max_requests: int, max_bytes: int) -> None:
        self._fleet = fleet
        self._picker = picker
        self._max_requests, self._max_bytes = max_requests, max_bytes
        self.length = self.bytes = 0
        self.on_held: Callable[[Pool], None] = lambda pool: None
        # Requests with the same plan wait in one lane, and never behind another lane.
        self._lanes: dict[PlanKey, list[Ticket]] = {}
        self._arrivals = itertools.count(1)
        # Each tenant has one request in a round.
        self._round = 0
        self._last_round: dict[bytes, int] = {}
        self._waiting: Counter[bytes] = Counter()
        fleet.on_change.append(self._admit)

    async def wait(self, ticket: Ticket) -> Lease:
        plan = self._picker.plan(ticket.needs)
        seconds = ticket.since + self._hold_seconds(plan) - time.monotonic()
        self._enter(ticket)
        for candidate in plan.tiers[0] if plan.tiers else ():
            self.on_held(candidate.pool)
        timer = asyncio.get_running_loop().call_later(max(seconds, 0), self._expire, ticket)
        try:
            # Shielded, so that a lease that comes just as the caller leaves is still seen.
            outcome = await asyncio.shield(ticket.turn)
        except asyncio.CancelledError:
            if not ticket.turn.done():
                self._leave(ticket)
            elif isinstance(lease := ticket.turn.result(), Lease):
                self._picker.release(lease)
            raise
        finally:
            timer.cancel()
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome

    def held(self) -> Counter[PoolKey]:
        """The waiting requests, shared out by weight among the pools that they prefer."""
        counts: Counter[PoolKey] = Counter()
        for lane in self._lanes.values():
            for tier in self._picker.plan(lane[0].needs).tiers[:1]:
                total = sum(candidate.pool.weight or 1 for candidate in tier)
                for candidate in tier:
                    share = (candidate.pool.weight or 1) / total
                    counts[candidate.pool.key] += math.ceil(len(lane) * share)
        return counts

    def refuse_all(self, error: ApiError) -> None:
        for ticket in [ticket for lane in self._lanes.values() for ticket in lane]:
            self._settle(ticket, error)

    def _hold_seconds(self, plan: Plan) -> float:
        if not plan.tiers:
            return self._fleet.undiscovered_seconds or 0
        pools = [candidate.pool for candidate in plan.tiers[0]]
        if plan.has_ready_worker:
            return max(pool.hold_seconds for pool in pools)
        return max(pool.outage_seconds for pool in pools)

    def _enter(self, ticket: Ticket) -> None:
        if not any(ticket.rank):
            too_large = self.length and self.bytes + ticket.size > self._max_bytes
            if self.length >= self._max_requests or too_large:
                message = f"no worker is free and the queue is full ({self.length} are waiting)"
                raise ApiError(429, message, code="queue_full", retry_after=1)
            its_round = max(self._round, self._last_round.get(ticket.tenant, 0)) + 1
            self._last_round[ticket.tenant] = its_round
            ticket.rank = -ticket.needs.priority, its_round, next(self._arrivals)
        ticket.turn = asyncio.get_running_loop().create_future()
        insort(self._lanes.setdefault(plan_key(ticket.needs), []), ticket, key=lambda t: t.rank)
        self.length += 1
        self.bytes += ticket.size
        self._waiting[ticket.tenant] += 1
        self._picker.on_room = self._admit

    def _leave(self, ticket: Ticket) -> None:
        key = plan_key(ticket.needs)
        self._lanes[key].remove(ticket)
        if not self._lanes[key]:
            del self._lanes[key]
        self.length -= 1
        self.bytes -= ticket.size
        self._waiting[ticket.tenant] -= 1
        if not self._waiting[ticket.tenant]:
            del self._waiting[ticket.tenant]
            self._last_round.pop(ticket.tenant, None)
        if not self.length:
            self._picker.on_room = None

    def _settle(self, ticket: Ticket, outcome: Lease | ApiError) -> None:
        self._leave(ticket)
        ticket.turn.set_result(outcome)

    def _admit(self) -> None:
        """Runs whenever room may have come up, so a newcomer never overtakes those who wait."""
        lanes = sorted(self._lanes.values(), key=lambda lane: lane[0].rank, reverse=True)
        while lanes:
            lane = lanes.pop()
            ticket = lane[0]
            outcome: Lease | ApiError | None
            try:
                outcome = self._picker.pick(ticket.needs)
            except ApiError as error:
                outcome = error
            if outcome is not None:
                self._round = max(self._round, ticket.rank[1])
                self._settle(ticket, outcome)
                if lane:
                    lanes.append(lane)
                    lanes.sort(key=lambda lane: lane[0].rank, reverse=True)

    def _expire(self, ticket: Ticket) -> None:
        if not ticket.turn.done():
            waited = time.monotonic() - ticket.since
            why = _why_waiting(self._fleet, self._picker.plan(ticket.needs))
            self._settle(ticket, no_worker(waited, why))


def no_worker(waited: float, why: str) -> ApiError:
    message = f"no worker became available within {waited:.0f} s: {why}"
    return ApiError(503, message, code="no_worker_available", retry_after=5)


def _why_waiting(fleet: Fleet, plan: Plan) -> str:
    if plan.has_ready_worker:
        return f"every worker of {plan.model!r} is busy"
    pools = [candidate.pool for candidate in plan.candidates]
    causes = [
        f"the pool {pool.name} has no ready worker" + (pool.condition and f" ({pool.condition})")
        for pool in pools
    ]
    keys = {pool.key if pool.claim else None for pool in pools}
    troubled = [
        f"{worker.name}: {worker.problem}"
        for worker in fleet.workers.values()
        if worker.problem and (not pools or worker.endpoint.pool in keys)
    ]
    return "; ".join(causes + troubled[:3]) or "the router has not found any worker yet"
