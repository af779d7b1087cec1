"""Requests that wait for a worker.

Tenants go by their priority, then the one with the fewest requests on the model's workers, then
in turn. A request's own priority orders it only among its tenant's, since any caller can set it.
"""

import asyncio
import itertools
import math
import time
from bisect import bisect, insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from inferpool.claims import PoolKey
from inferpool.errors import ApiError
from inferpool.keys.tenant import Tenant, outranks
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Pool
from inferpool_router.metadata.needs import Needs
from inferpool_router.selection.no_worker import no_worker, why_waiting
from inferpool_router.selection.pace import Pace
from inferpool_router.selection.picker import Lease, Picker, PlanKey, plan_key
from inferpool_router.selection.plan import Plan

LaneKey = tuple[PlanKey, Tenant]


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's place. It keeps it, and its clock runs on, if it must queue again."""

    needs: Needs
    size: int
    since: float = field(default_factory=time.monotonic)
    # Priority (negated) and arrival. A ticket that has a rank is never refused for lack of room.
    rank: tuple[float, ...] = ()
    lane: LaneKey = field(init=False)
    turn: asyncio.Future[Lease | ApiError] = field(init=False)


@dataclass(slots=True)
class _Waiting:
    """What one tenant has in the queue."""

    # When it joined or was last served.
    turn: int
    requests: int = 0
    bytes: int = 0


class Queue:
    def __init__(
        self,
        fleet: Fleet,
        picker: Picker,
        max_requests: int,
        max_bytes: int,
        overload_wait: float,
        *,
        overfill: bool,
    ) -> None:
        """With `overfill`, workers are trusted to share themselves fairly between tenants."""
        self._overfill, self._overload_wait = overfill, overload_wait
        self._fleet = fleet
        self._picker = picker
        self._max_requests, self._max_bytes = max_requests, max_bytes
        self.length = self.bytes = 0
        self.on_held: Callable[[Pool], None] = lambda pool: None
        # A tenant's requests with the same plan wait in one lane, and never behind another plan.
        self._lanes: dict[LaneKey, list[Ticket]] = {}
        self._paces: dict[LaneKey, Pace] = {}
        self._clock = itertools.count(1)
        self._waiting: dict[Tenant, _Waiting] = {}
        fleet.on_change.append(self._admit)

    async def wait(self, ticket: Ticket) -> Lease:
        if not ticket.rank:
            ticket.rank = -ticket.needs.priority, next(self._clock)
            ticket.lane = plan_key(ticket.needs), ticket.needs.tenant
            if ticket.lane in self._lanes:
                self._refuse_if_hopeless(ticket)
            elif self._overfill and (lease := self._picker.claim_share(ticket.needs)):
                return lease
            self._make_room(ticket)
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
            elif isinstance(late := ticket.turn.result(), Lease):
                self._picker.release(late)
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

    def _refuse_if_hopeless(self, ticket: Ticket) -> None:
        """A 429 now is better than a 503 later, or than an answer that nobody waits for."""
        pace, plan = self._paces[ticket.lane], self._picker.plan(ticket.needs)
        if not plan.has_ready_worker:
            return
        pace.note_arrival(time.monotonic())
        ahead = bisect(self._lanes[ticket.lane], ticket.rank, key=lambda t: t.rank)
        hold_seconds, each = self._hold_seconds(plan), pace.seconds_each()
        if ahead * each > hold_seconds:
            why = f"the queue would take about {ahead * each:.0f} s"
        elif (
            self._overload_wait < hold_seconds
            and (rate := pace.rate_if_overrun()) is not None
            and ahead >= max(rate * self._overload_wait, plan.capacity)
        ):
            why = "requests arrive more than twice as fast as they are served"
        else:
            return
        message = f"no worker is free, and {why}"
        raise ApiError(429, message, code="queue_full", retry_after=max(math.ceil(each), 1))

    def _make_room(self, ticket: Ticket) -> None:
        """One tenant may fill the queue, but gives up its last places when another needs them."""
        tenant = ticket.needs.tenant
        while (by_count := self.length >= self._max_requests) or (
            self.length and self.bytes + ticket.size > self._max_bytes
        ):
            message = f"no worker is free and the queue is full ({self.length} are waiting)"
            full = ApiError(429, message, code="queue_full", retry_after=1)
            has = {who: w.requests if by_count else w.bytes for who, w in self._waiting.items()}
            wanted = has.get(tenant, 0) + (1 if by_count else ticket.size)
            holder = min(has, key=lambda who: (who.limits.priority, -has[who]), default=tenant)
            if not outranks(tenant, wanted, holder, has.get(holder, 0)):
                raise full
            lasts = [lane[-1] for (_, who), lane in self._lanes.items() if who is holder]
            if not (unbegun := [last for last in lasts if not _has_begun(last)]):
                raise full
            self._settle(max(unbegun, key=lambda last: last.rank), full)

    def _enter(self, ticket: Ticket) -> None:
        tenant = ticket.needs.tenant
        ticket.lane = plan_key(ticket.needs), tenant
        ticket.turn = asyncio.get_running_loop().create_future()
        if ticket.lane not in self._lanes:
            self._lanes[ticket.lane], self._paces[ticket.lane] = [], Pace(time.monotonic())
        insort(self._lanes[ticket.lane], ticket, key=lambda t: t.rank)
        self._waiting.setdefault(tenant, _Waiting(next(self._clock)))
        self._count(ticket, +1)
        self._picker.on_room = self._admit

    def _leave(self, ticket: Ticket) -> None:
        self._lanes[ticket.lane].remove(ticket)
        if not self._lanes[ticket.lane]:
            del self._lanes[ticket.lane], self._paces[ticket.lane]
        self._count(ticket, -1)
        if not self.length:
            self._picker.on_room = None

    def _count(self, ticket: Ticket, change: int) -> None:
        self.length += change
        self.bytes += change * ticket.size
        waiting = self._waiting[ticket.needs.tenant]
        waiting.requests += change
        waiting.bytes += change * ticket.size
        if not waiting.requests:
            del self._waiting[ticket.needs.tenant]

    def _settle(self, ticket: Ticket, outcome: Lease | ApiError) -> None:
        self._leave(ticket)
        ticket.turn.set_result(outcome)

    def _admit(self) -> None:
        """Runs whenever room may have come up, so a newcomer never overtakes those who wait."""
        lanes = list(self._lanes.values())
        while lanes:
            ticket = min((lane[0] for lane in lanes), key=self._order)
            outcome: Lease | ApiError | None
            try:
                outcome = self._picker.pick(ticket.needs)
            except ApiError as error:
                outcome = error
            if outcome is None:
                lanes = [lane for lane in lanes if lane[0].lane[0] != ticket.lane[0]]
            else:
                self._waiting[ticket.needs.tenant].turn = next(self._clock)
                self._paces[ticket.lane].note_served(time.monotonic())
                self._settle(ticket, outcome)
                lanes = [lane for lane in lanes if lane]

    def _order(self, ticket: Ticket) -> tuple[float, ...]:
        tenant, model = ticket.needs.tenant, self._picker.plan(ticket.needs).model or ""
        share, turn = self._picker.shares[model, tenant], self._waiting[tenant].turn
        return not _has_begun(ticket), -tenant.limits.priority, share, turn, *ticket.rank

    def _expire(self, ticket: Ticket) -> None:
        if not ticket.turn.done():
            waited = time.monotonic() - ticket.since
            why = why_waiting(self._fleet, self._picker.plan(ticket.needs))
            self._settle(ticket, no_worker(waited, why))


def _has_begun(ticket: Ticket) -> bool:
    """Whether it is a stream that waits to be resumed."""
    return ticket.needs.weights is not None
