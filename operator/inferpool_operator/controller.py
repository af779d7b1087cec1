"""Keeps a reconciler for each pool, and runs it when anything that concerns the pool changes."""

import aiohttp

from inferpool.names import POOL_LABEL
from inferpool_operator import marks, metrics
from inferpool_operator.kube.api import Api
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import DEPLOYMENT, POOL, Kind
from inferpool_operator.kube.writer import Outdated
from inferpool_operator.name_claims import NameClaims
from inferpool_operator.objects import Key, annotations_of, labels_of
from inferpool_operator.reconciler import Reconciler, Shared
from inferpool_operator.scaling.demand import Demand
from inferpool_operator.settings import Settings
from inferpool_operator.upgrade_turns import UpgradeTurns
from inferpool_operator.work_queue import WorkQueue

_REPLAN_SECONDS = 0.05


class Controller:
    """Starts work at once. The cache must already hold a full list."""

    def __init__(
        self,
        settings: Settings,
        api: Api,
        cache: Cache,
        session: aiohttp.ClientSession,
        demand: Demand,
    ) -> None:
        self.queue = WorkQueue(self._reconcile)
        upgrading = [
            Key(deployment["metadata"]["namespace"], labels_of(deployment)[POOL_LABEL])
            for deployment in cache.all(DEPLOYMENT)
            if marks.UPGRADING in annotations_of(deployment)
        ]
        turns = UpgradeTurns(settings.workers.max_concurrent_upgrades, upgrading, self.queue.wake)
        self._shared = Shared(settings, api, cache, session, demand, NameClaims(), turns)
        # Each with its pool's uid: a new pool of the same name starts afresh.
        self._reconcilers: dict[Key, tuple[str, Reconciler]] = {}
        metrics.POOLS.set_function(lambda: len(self._reconcilers))

        cache.on_change = self._changed
        for key in {*upgrading, *map(Key.of, cache.all(POOL))}:
            self._changed(POOL, key)

    def _changed(self, kind: Kind, pool: Key) -> None:
        self.queue.wake(pool)
        if kind == POOL:
            for rival in self._shared.claims.update(pool, self._shared.cache.get(POOL, pool)):
                self.queue.wake(rival)

    async def _reconcile(self, key: Key) -> float | None:
        stored = self._shared.cache.get(POOL, key)
        if not stored or "deletionTimestamp" in stored["metadata"]:
            # Kubernetes removes the children, by their owner references.
            self._reconcilers.pop(key, None)
            self._shared.turns.record(key)
            return None
        uid = stored["metadata"]["uid"]
        if key not in self._reconcilers or self._reconcilers[key][0] != uid:
            self._reconcilers[key] = uid, Reconciler(key, self._shared)
        try:
            return await self._reconcilers[key][1].reconcile(stored)
        except Outdated:
            return _REPLAN_SECONDS
