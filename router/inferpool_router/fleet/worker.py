"""A worker, and the group of its equals. Their totals are kept current, so no pick scans."""

import asyncio
from enum import StrEnum
from typing import Protocol

from inferpool.capabilities import Offer
from inferpool_router.fleet.pool import Endpoint
from inferpool_router.upstream.origin import Origin

UNLIMITED = 1 << 20


class State(StrEnum):
    STARTING = "starting"  # has not said what it offers
    READY = "ready"
    SET_ASIDE = "set_aside"  # failed, and is probed until it recovers
    DRAINING = "draining"  # no longer discovered; its requests run on


class Worker:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        self.origin = Origin(endpoint.url)
        self.offer: Offer | None = None
        self.state = State.STARTING
        self.problem = ""
        # Failed requests since the last good one.
        self.strikes = 0
        self.probe_soon = asyncio.Event()
        self.probed_at = 0.0
        # For how long it has had requests and given no sign of life.
        self.silent_sweeps = 0

        # This router's requests; and with them those of other routers, as last reported.
        self.in_flight = 0
        self.load = 0
        self.capacity = UNLIMITED
        # The most that this router sends at once: the capacity, or less after a 429.
        self.limit = UNLIMITED

        self.group = Group()
        self.group.members.append(self)
        # Its index in `group.open`, or -1 when it takes no more requests.
        self.place = -1

    def take(self) -> None:
        self.in_flight += 1
        self.load += 1
        self.group.in_flight += 1
        if self.in_flight >= self.limit:
            self._update_place()

    def release(self) -> None:
        self.in_flight -= 1
        self.load -= 1
        self.group.in_flight -= 1
        if self.place < 0:
            self._update_place()

    def report(self, others: int, now: float) -> None:
        """Note how many requests of other routers it carries."""
        load = self.in_flight + (others if others > 0 else 0)
        self.group.reported += load - self.load
        self.group.reports[self] = now
        self.load = load

    def forget_report(self) -> None:
        self.report(0, 0)
        del self.group.reports[self]

    def set_limit(self, limit: int) -> None:
        self.limit = min(limit, self.capacity)
        self._update_place()

    def set_state(self, state: State) -> None:
        change = (state is State.READY) - (self.state is State.READY)
        self.group.ready += change
        self.group.capacity += change * self.capacity
        self.state = state
        self.forget_report()
        self._update_place()

    def move(self, group: "Group", capacity: int) -> None:
        """Leaves it STARTING, for the caller to set its state."""
        self.set_state(State.STARTING)
        if group is not self.group:
            self.group.members.remove(self)
            self.group.in_flight -= self.in_flight
            group.members.append(self)
            group.in_flight += self.in_flight
            self.group.policy = group.policy = None
            self.group = group
        self.capacity = self.limit = capacity

    def _update_place(self) -> None:
        workers = self.group.open
        has_room = self.state is State.READY and self.in_flight < self.limit
        if has_room and self.place < 0:
            self.place = len(workers)
            workers.append(self)
        elif not has_room and self.place >= 0:
            last = workers.pop()
            if last is not self:
                workers[self.place], last.place = last, self.place
            self.place = -1


class Group:
    """The workers of one pool that offer the same. A pool in mid-rollout has two."""

    def __init__(
        self,
        models: dict[str, frozenset[str]] | None = None,
        revision: str | None = None,
        weights: str | None = None,
    ) -> None:
        self.models = models or {}
        self.revision = revision
        # The same for workers that can go on with each other's streams. None if they cannot.
        self.weights = weights
        self.members: list[Worker] = []
        # The ready members that take another request.
        self.open: list[Worker] = []
        self.ready = 0
        self.capacity = 0
        self.in_flight = 0
        # When each member last reported, and the sum of other routers' requests in the reports.
        self.reports: dict[Worker, float] = {}
        self.reported = 0
        # Made at the first pick, and again when the members have changed.
        self.policy: Policy | None = None

    def mean_load(self) -> float:
        """A member that has not reported is taken to be like those that have."""
        mean = self.in_flight / (self.ready or 1)
        return mean + self.reported / len(self.reports) if self.reported else mean

    def is_full(self) -> bool:
        return self.in_flight + self.reported >= self.capacity


class Policy(Protocol):
    """With a class attribute `sticky = True`, a conversation also keeps to one of equal pools."""

    def pick(self, model: str, affinity: int | None) -> Worker:
        """One of the group's open workers. There is at least one."""
