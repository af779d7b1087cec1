"""InferencePools and their EndpointSlices, watched in a Kubernetes cluster."""

import asyncio
from typing import Any

from inferpool.api_server import Login
from inferpool.names import API_VERSION, PLURAL, POOL_LABEL
from inferpool_router.discovery.base import Discovery
from inferpool_router.discovery.slices import join_slices, read_slice
from inferpool_router.discovery.watch import TIMEOUT, Watch
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Pool
from inferpool_router.settings import Settings

# Events that come in a burst are applied together.
_SETTLE_SECONDS = 0.01


class ClusterDiscovery(Discovery):
    # Kubernetes probes the pods. A hundred sidecars need not do it as well.
    probe_seconds = 60.0

    def __init__(self, fleet: Fleet, settings: Settings, login: Login) -> None:
        super().__init__(fleet)
        self._login = login
        self._changed = asyncio.Event()
        namespaces = dict.fromkeys(settings.namespaces or [login.namespace])
        scopes = [""] if settings.all_namespaces else [f"/namespaces/{n}" for n in namespaces]
        self._pools = [
            Watch(login.url(f"/apis/{API_VERSION}{scope}/{PLURAL}"), {}, Pool.of, self._changed.set)
            for scope in scopes
        ]
        self._slices = [
            Watch(
                login.url(f"/apis/discovery.k8s.io/v1{scope}/endpointslices"),
                {"labelSelector": POOL_LABEL},
                read_slice,
                self._changed.set,
            )
            for scope in scopes
        ]
        self._watches: list[Watch[Any]] = [*self._pools, *self._slices]

    async def run(self) -> None:
        async with self._login.session(TIMEOUT) as session, asyncio.TaskGroup() as tasks:
            for watch in self._watches:
                tasks.create_task(watch.run(session))
            while await self._changed.wait():
                self._changed.clear()
                if all(watch.listed for watch in self._watches):
                    self.fleet.update(
                        (pool for watch in self._pools for pool in watch.items.values()),
                        join_slices(s for watch in self._slices for s in watch.items.values()),
                    )
                await asyncio.sleep(_SETTLE_SECONDS)

    def why_not_ready(self) -> str | None:
        if self.fleet.discovered:
            return None
        problems = (watch.problem for watch in self._watches if watch.problem)
        return f"the pools have not been listed yet: {next(problems, 'waiting for the API server')}"

    def age(self) -> float:
        return max(watch.age() for watch in self._watches)
