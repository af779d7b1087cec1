"""Carries out a plan: takes a place on a worker, and gives it back."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from random import random

import msgspec

from inferpool.claims import PoolKey
from inferpool.keys.tenant import ANYONE, Tenant, outranks
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Pool
from inferpool_router.fleet.worker import Group, Policy, State, Worker
from inferpool_router.metadata.needs import Needs
from inferpool_router.selection.plan import Candidate, Plan, make_plan

PlanKey = tuple[Hashable, ...]

_MAX_CACHED_PLANS = 4096
# Steps of this size fill the range from 0 to 1 evenly, so even a few requests split by weight.
_GOLDEN_RATIO = 0.6180339887498949
_RAISE_LIMIT_SECONDS = 0.2


class Lease(msgspec.Struct, gc=False):
    """A place on a worker. Hand it to `Picker.release` exactly once."""

    worker: Worker
    model: str
    pool: Pool
    # The pool that should have had the request, and could not take it.
    spilled_from: Pool | None = None
    tenant: Tenant = ANYONE


def plan_key(needs: Needs) -> PlanKey:
    return (
        needs.model,
        needs.capabilities,
        needs.extra_route,
        needs.session_worker,
        needs.allowed,
        needs.weights,
        needs.home,
    )


class Picker:
    def __init__(self, fleet: Fleet, policy: Callable[[Group], Policy]) -> None:
        self._fleet = fleet
        self._policy = policy
        self._sticky: bool = getattr(policy, "sticky", False)
        self._plans: dict[PlanKey, Plan] = {}
        self._throttled: set[Worker] = set()
        self.spilled: Counter[PoolKey] = Counter()
        # The leases of each model and tenant. Empty where keys are off.
        self.shares: Counter[tuple[str, Tenant]] = Counter()
        self.on_spill: Callable[[Pool], None] = lambda pool: None
        # Set while someone waits for a worker to have room.
        self.on_room: Callable[[], None] | None = None
        fleet.on_change.append(self._plans.clear)

    def plan(self, needs: Needs) -> Plan:
        key = plan_key(needs)
        if plan := self._plans.get(key):
            return plan
        if self._fleet.undiscovered_seconds is not None:
            return Plan(needs.model)
        plan = make_plan(self._fleet.catalog, needs)
        if plan.error is None:
            if len(self._plans) >= _MAX_CACHED_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def pick(self, needs: Needs) -> Lease | None:
        """None when every eligible worker is busy or away. Raises when there can be none."""
        plan = self.plan(needs)
        if plan.error:
            raise plan.error
        if plan.model is None or not plan.tiers:
            return None
        order = plan.tiers[0]
        if len(order) > 1 or len(plan.tiers) > 1:
            order = self._in_order(plan, needs)
        chosen = _first_with_room(order)
        if chosen is None or (plan.pinned and plan.pinned.place < 0):
            return None
        worker = plan.pinned or self._worker_in(chosen.groups, plan.model, needs.affinity)
        worker.take()
        if needs.tenant is not ANYONE:
            self.shares[plan.model, needs.tenant] += 1
        if chosen is order[0]:
            return Lease(worker, plan.model, chosen.pool, None, needs.tenant)
        self.spilled[order[0].pool.key] += 1
        self.on_spill(order[0].pool)
        return Lease(worker, plan.model, chosen.pool, order[0].pool, needs.tenant)

    def claim_share(self, needs: Needs) -> Lease | None:
        """A place on a full worker, for a tenant that others have crowded out.

        The worker makes room at once, where the queue would wait for an answer to end.
        """
        plan, tenant = self.plan(needs), needs.tenant
        if plan.model is None or not plan.tiers:
            return None
        wanted = self.shares[plan.model, tenant] + 1
        holders = (
            (who, count) for (model, who), count in self.shares.items() if model == plan.model
        )
        if not any(outranks(tenant, wanted, *holder) for holder in holders):
            return None
        places = [
            (worker, candidate.pool)
            for candidate in plan.tiers[0]
            for group in candidate.groups
            for worker in group.members
            if worker.state is State.READY and plan.pinned in (None, worker)
            if worker.in_flight < 2 * worker.capacity
        ]
        if not places:
            return None
        worker, pool = min(places, key=lambda place: place[0].load)
        worker.take()
        self.shares[plan.model, tenant] += 1
        return Lease(worker, plan.model, pool, None, tenant)

    def release(self, lease: Lease) -> None:
        lease.worker.release()
        if lease.tenant is not ANYONE:
            self.shares[lease.model, lease.tenant] -= 1
            if not self.shares[lease.model, lease.tenant]:
                del self.shares[lease.model, lease.tenant]
        if lease.spilled_from:
            self.spilled -= Counter([lease.spilled_from.key])
        if self.on_room:
            self.on_room()

    def throttle(self, worker: Worker) -> None:
        """The worker said that it is full: send no more than it has, then slowly more."""
        worker.set_limit(min(worker.limit, worker.in_flight - 1))
        if worker not in self._throttled:
            self._throttled.add(worker)
            asyncio.get_running_loop().call_later(_RAISE_LIMIT_SECONDS, self._raise_limit, worker)

    def _raise_limit(self, worker: Worker) -> None:
        worker.set_limit(worker.limit + 1 + worker.limit // 2)
        if worker.limit < worker.capacity:
            asyncio.get_running_loop().call_later(_RAISE_LIMIT_SECONDS, self._raise_limit, worker)
        else:
            self._throttled.remove(worker)
        if self.on_room:
            self.on_room()

    def _in_order(self, plan: Plan, needs: Needs) -> list[Candidate]:
        if self._sticky and needs.established and needs.affinity is not None:
            share = _fraction(needs.affinity, 0x85EBCA6B)
        else:
            share = plan.turn = (plan.turn + _GOLDEN_RATIO) % 1
        order = []
        for tier in plan.tiers:
            first = _index_at(share, [candidate.pool.weight for candidate in tier])
            order += tier[first:] + tier[:first]
        return order

    def _worker_in(self, groups: list[Group], model: str, affinity: int | None) -> Worker:
        group = groups[0]
        if len(groups) > 1:
            groups = [each for each in groups if each.open]
            keyed = self._sticky and affinity is not None
            share = _fraction(affinity or 0, 0xC2B2AE35) if keyed else random()
            group = groups[_index_at(share, [each.ready for each in groups])]
        if group.policy is None:
            group.policy = self._policy(group)
        return group.policy.pick(model, affinity)


def _first_with_room(order: list[Candidate]) -> Candidate | None:
    """Where other routers have filled every pool, the best pool's workers do the queueing."""
    crowded = None
    for candidate in order:
        for group in candidate.groups:
            if group.open:
                if not group.is_full():
                    return candidate
                crowded = crowded or candidate
    return crowded


def _fraction(key: int, multiplier: int) -> float:
    """Spreads keys from 0 to 1. Each choice has its own multiplier, to be independent."""
    return ((key ^ key >> 16) * multiplier & 0xFFFFFFFF) / 2**32


def _index_at(share: float, weights: Sequence[int]) -> int:
    left = share * sum(weights)
    for index, weight in enumerate(weights):
        left -= weight
        if left < 0:
            return index
    return 0
