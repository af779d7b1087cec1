"""`--front`: the one worker is an outside engine, and this router speaks for it as a worker."""

from dataclasses import replace

import msgspec

from inferpool.capabilities import Offer, OfferedModel
from inferpool.errors import StartupError
from inferpool_router.discovery.static import StaticDiscovery
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.worker import State
from inferpool_router.settings import Settings
from inferpool_router.upstream.origin import Origin, Unreachable


class _Front(msgspec.Struct, forbid_unknown_fields=True):
    models: tuple[OfferedModel, ...]
    max_concurrency: int | None = None
    revision: str | None = None
    extra_routes: frozenset[str] = frozenset()
    health_path: str = "/health"


class FrontDiscovery(StaticDiscovery):
    probe_seconds = 0.5

    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        super().__init__(fleet, settings)
        if len(settings.workers) != 1:
            raise StartupError("--front needs exactly one --worker")
        try:
            front = msgspec.json.decode(settings.front or "", type=_Front)
        except msgspec.DecodeError as error:
            raise StartupError(f"--front is not valid: {error}") from None
        self.offer = Offer(front.models, front.max_concurrency, revision=front.revision)
        self._health_path = front.health_path
        # While the engine is down, the router that sent a request should try another pod.
        extra_routes = self.template.extra_routes | front.extra_routes
        self.template = replace(self.template, extra_routes=extra_routes, outage_seconds=0)

    def why_not_ready(self) -> str | None:
        for worker in self.fleet.workers.values():
            if worker.state is State.READY:
                return None
            if worker.problem:
                return f"the engine is not ready: {worker.problem}"
        return "the engine has not answered yet"

    async def inspect(self, origin: Origin) -> Offer:
        status, _ = await origin.get(self._health_path)
        if status != 200:
            raise Unreachable(f"{self._health_path} answered {status}")
        return self.offer
