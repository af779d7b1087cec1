"""Keeps what the fleet knows of its workers fresh: offers, health and load."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from inferpool.capabilities import Offer
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.watchdog import Watchdog
from inferpool_router.fleet.worker import Group, State, Worker
from inferpool_router.upstream.origin import Origin, Unreachable

# Asks a worker for its offer. Raises Unreachable unless it is fit for work.
Inspect = Callable[[Origin], Awaitable[Offer]]

REPORT_SECONDS = 3
_SWEEP_SECONDS = 0.5
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.05, 0.5
_MAX_PENALTY_SECONDS = 10
# A group in which a worker reports more than this is worth a look at a few of the others.
_NOTABLE_LOAD = 4
_REPORTS_WANTED = 4


class Monitor:
    def __init__(self, fleet: Fleet, inspect: Inspect, interval: float) -> None:
        self._fleet = fleet
        self._inspect = inspect
        self._interval = interval
        self._watchers: dict[Worker, asyncio.Task[None]] = {}
        fleet.on_new_worker.append(self._start_watching)

    async def run(self) -> None:
        watchdog = Watchdog(self._fleet)
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            watchdog.sweep()
            self._fleet.drop_drained()
            for worker in self._fleet.workers.values():
                worker.origin.sweep()
            for group in self._fleet.groups.values():
                if group.reports:
                    _expire_reports(group)
                    _ask_for_reports(group)

    async def refresh(self, workers: Iterable[Worker]) -> None:
        """Ask again, briefly, those of the workers that were not asked a moment ago."""
        start = time.monotonic()
        asked = [w for w in workers if w.state is State.READY and w.probed_at < start - 1]
        for worker in asked:
            worker.probe_soon.set()
        while any(w.probed_at < start for w in asked) and time.monotonic() < start + 1:
            await asyncio.sleep(0.01)

    def _start_watching(self, worker: Worker) -> None:
        if worker not in self._watchers:
            self._watchers[worker] = asyncio.create_task(self._watch(worker))

    async def _watch(self, worker: Worker) -> None:
        retry = _FIRST_RETRY_SECONDS
        while worker.state is not State.DRAINING:
            worker.probe_soon.clear()
            if await self._probe(worker):
                retry = _FIRST_RETRY_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._interval * random.uniform(0.8, 1.2)):
                        await worker.probe_soon.wait()
                if worker.state is State.SET_ASIDE:
                    # One that passes probes and still fails requests stays out ever longer.
                    await asyncio.sleep(
                        min(0.25 * 2 ** min(worker.strikes, 6), _MAX_PENALTY_SECONDS)
                    )
            else:
                await asyncio.sleep(retry)
                retry = min(retry * 2, _LAST_RETRY_SECONDS)
        del self._watchers[worker]

    async def _probe(self, worker: Worker) -> bool:
        state, in_flight = worker.state, worker.in_flight
        try:
            offer = await self._inspect(worker.origin)
        except Unreachable as error:
            self._fleet.set_aside(worker, str(error))
            return False
        finally:
            worker.probed_at = time.monotonic()
        # What happened to the worker in the meantime is newer than this answer.
        if worker.state is state:
            self._fleet.admit(worker, offer)
            if offer.load:
                ours = max(in_flight, worker.in_flight)
                worker.report(offer.load.running + offer.load.queued - ours, worker.probed_at)
        return True


def _expire_reports(group: Group) -> None:
    oldest = time.monotonic() - REPORT_SECONDS
    for worker in [worker for worker, when in group.reports.items() if when < oldest]:
        worker.forget_report()


def _ask_for_reports(group: Group) -> None:
    """One busy worker's report cannot tell a hot spot from a pool that is busy all over."""
    if len(group.reports) < _REPORTS_WANTED and any(
        worker.load - worker.in_flight > _NOTABLE_LOAD and when > worker.probed_at
        for worker, when in group.reports.items()
    ):
        for worker in random.sample(group.open, min(len(group.open), _REPORTS_WANTED)):
            if worker not in group.reports:
                worker.probe_soon.set()
