"""The current pools and workers. Discovery and health checks write here; selection reads."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from msgspec import structs

from inferpool.capabilities import Offer
from inferpool.claims import PoolKey
from inferpool.logs import fields
from inferpool_router.fleet.catalog import Catalog, Staffed
from inferpool_router.fleet.pool import Endpoint, Pool
from inferpool_router.fleet.worker import UNLIMITED, Group, State, Worker

log = logging.getLogger(__name__)

Models = tuple[tuple[str, tuple[str, ...]], ...]
GroupKey = tuple[PoolKey | None, Models, str | None, str | None]

_FIRST_LIST_SECONDS = 30


class Fleet:
    def __init__(self) -> None:
        self.workers: dict[Endpoint, Worker] = {}
        self.groups: dict[GroupKey, Group] = {}
        # Whether discovery has spoken yet.
        self.discovered = False
        self.on_change: list[Callable[[], None]] = []
        self.on_new_worker: list[Callable[[Worker], None]] = []
        self.on_workers_dropped: list[Callable[[], None]] = []
        self._pools: dict[PoolKey, Pool] = {}
        self._static: Pool | None = None

    def update(
        self, pools: Iterable[Pool], endpoints: Iterable[Endpoint], static: Pool | None = None
    ) -> None:
        """Replace all that is known. `static` is the template for the pools of static workers."""
        self._pools = {pool.key: pool for pool in pools}
        self._static = static
        wanted = dict.fromkeys(e for e in endpoints if e.pool is None or e.pool in self._pools)
        for endpoint, worker in self.workers.items():
            if endpoint not in wanted and worker.state is not State.DRAINING:
                self._retire(worker)
        for endpoint in wanted:
            # One that returns while it is draining still carries its load.
            known = self.workers.get(endpoint)
            if known is None or known.state is State.DRAINING:
                worker = self.workers[endpoint] = known or Worker(endpoint)
                worker.set_state(State.STARTING)
                for listener in self.on_new_worker:
                    listener(worker)
        self.discovered = True
        self._changed()

    def admit(self, worker: Worker, offer: Offer) -> None:
        """The worker is well, and offers this."""
        offer = structs.replace(offer, load=None)
        if worker.state is State.READY and worker.offer == offer:
            return
        models = tuple(sorted((m.id, tuple(sorted(m.capabilities))) for m in offer.models))
        pool = worker.endpoint.pool
        key = pool, models, offer.revision if pool else None, _weights(offer, pool)
        if key not in self.groups:
            self.groups[key] = Group({name: frozenset(words) for name, words in models}, *key[2:])
        worker.move(self.groups[key], max(offer.max_concurrency or UNLIMITED, 1))
        worker.offer, worker.problem = offer, ""
        worker.set_state(State.READY)
        log.info("worker ready", extra=fields(worker=worker.name, models=list(worker.group.models)))
        self._changed()

    def set_aside(self, worker: Worker, problem: str) -> None:
        worker.problem = problem
        if worker.state is State.READY:
            log.warning("worker set aside", extra=fields(worker=worker.name, cause=problem))
            worker.set_state(State.SET_ASIDE)
            worker.probe_soon.set()
            self._changed()

    def drop_drained(self) -> None:
        drained = [
            w for w in self.workers.values() if w.state is State.DRAINING and not w.in_flight
        ]
        for worker in drained:
            worker.origin.close("it was removed")
            del self.workers[worker.endpoint]
        for listener in self.on_workers_dropped if drained else ():
            listener()

    def workers_by_pool(self) -> list[tuple[PoolKey, Worker]]:
        """A static worker that has never answered is in no pool, and gets an empty key."""
        keys = {group: pool.key for pool, groups in self.catalog.pools for group in groups}
        return [(w.endpoint.pool or keys.get(w.group, ("", "")), w) for w in self.workers.values()]

    @cached_property
    def catalog(self) -> Catalog:
        self.groups = {key: group for key, group in self.groups.items() if group.members}
        by_pool: defaultdict[PoolKey, list[Group]] = defaultdict(list)
        static: list[Staffed] = []
        for (pool_key, models, _, weights), group in self.groups.items():
            if pool_key is not None:
                by_pool[pool_key].append(group)
            elif self._static is not None:
                offered = repr(models) + (weights or "")
                name = f"{self._static.name}-{zlib.crc32(offered.encode()):08x}"
                static.append((replace(self._static, name=name, weight=group.ready or 1), [group]))
        return Catalog([*static, *((pool, by_pool[key]) for key, pool in self._pools.items())])

    @property
    def undiscovered_seconds(self) -> float | None:
        """How long to hold a request while not one model is known, but some may turn up."""
        if self.catalog.listings or (self.discovered and self._static is None):
            return None
        return self._static.outage_seconds if self._static else _FIRST_LIST_SECONDS

    def _retire(self, worker: Worker) -> None:
        log.info("worker removed", extra=fields(worker=worker.name, running=worker.in_flight))
        worker.move(Group(), worker.capacity)
        worker.set_state(State.DRAINING)
        worker.probe_soon.set()

    def _changed(self) -> None:
        vars(self).pop("catalog", None)
        for listener in self.on_change:
            listener()


def _weights(offer: Offer, pool: PoolKey | None) -> str | None:
    """A commit names the same files everywhere. A path does so only within its pool."""
    return f"{offer.source}@{offer.revision or pool}" if offer.resumable else None
