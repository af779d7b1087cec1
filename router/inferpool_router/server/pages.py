"""The routes that the router answers itself."""

from collections.abc import Callable
from datetime import datetime
from urllib.parse import unquote

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from inferpool.capabilities import Load, Offer
from inferpool.errors import ApiError
from inferpool.keys.tenant import Tenant
from inferpool_router.discovery.base import Discovery
from inferpool_router.metrics import Metrics
from inferpool_router.selection.plan import model_not_found, visible
from inferpool_router.selection.queue import Queue
from inferpool_router.server import files
from inferpool_router.server.activity import Activity
from inferpool_router.server.pool_rows import pool_rows

Page = Callable[[Tenant], web.Response]
_MODELS = "/v1/models"


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _file(path: str) -> Page:
    return lambda _: files.response(path)


class Pages:
    def __init__(
        self,
        discovery: Discovery,
        activity: Activity,
        queue: Queue,
        metrics: Metrics,
        offer: Offer | None,
    ) -> None:
        """With an `offer`, the router stands in for a worker."""
        self._discovery = discovery
        self._fleet = discovery.fleet
        self._activity = activity
        self._queue = queue
        self._metrics = metrics
        self.admin: dict[str, Page] = {
            "/live": lambda _: json_response({"status": "live"}),
            "/ready": lambda _: self._ready(),
            "/health": lambda _: self._ready(),
            "/metrics": lambda _: self._metrics_page(),
        }
        # Those that answer without an API key.
        self.keyless = dict(self.admin)
        if offer:
            self.keyless["/v1/capabilities"] = lambda _: self._capabilities(offer)
        else:
            self.keyless |= {path: _file(path) for path in (*files.FILES, *files.REDIRECTS)}
        keyed = {_MODELS: self._models, "/pools": self._pools, "/workers": self._workers}
        self._all = {**self.keyless, **keyed}

    def find(self, path: str) -> Page | None:
        if path.startswith(_MODELS + "/"):
            name = unquote(path.removeprefix(_MODELS + "/"))
            return (lambda who: json_response(self._model(name, who))) if name else self._models
        return self._all.get(path)

    def _ready(self) -> web.Response:
        if self._activity.draining:
            raise ApiError(503, "the router is shutting down", code="not_ready")
        self._require_discovery()
        return json_response({"status": "ready", "discovery_age_seconds": self._age()})

    def _require_discovery(self) -> None:
        if reason := self._discovery.why_not_ready():
            raise ApiError(503, reason, code="not_ready", retry_after=1)

    def _age(self) -> float:
        return round(self._discovery.age(), 1)

    def _metrics_page(self) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=self._metrics.render(), headers=headers)

    def _models(self, tenant: Tenant) -> web.Response:
        names = filter(tenant.may_use, self._fleet.catalog.listings)
        models = [self._model(name, tenant) for name in names]
        return json_response({"object": "list", "data": models})

    def _model(self, name: str, tenant: Tenant) -> dict[str, object]:
        tenant.require(name)
        catalog = self._fleet.catalog
        if name not in catalog.listings:
            raise model_not_found(visible(catalog, tenant.limits.models), name[:200])
        claims = (listing.pool.claim for listing in catalog.listings[name])
        created = min((claim.created for claim in claims if claim and claim.created), default="")
        return {
            "id": name,
            "object": "model",
            "created": int(datetime.fromisoformat(created).timestamp()) if created else 0,
            "owned_by": "inferpool",
            "capabilities": sorted(catalog.capabilities(name)),
        }

    def _workers(self, tenant: Tenant) -> web.Response:
        workers = [
            {
                "name": worker.name,
                "url": worker.endpoint.url,
                "namespace": namespace or None,
                "pool": pool or None,
                "state": worker.state,
                "problem": worker.problem or None,
                "in_flight": worker.in_flight,
                "load": worker.load,
                "max_concurrency": worker.offer and worker.offer.max_concurrency,
                "models": [m for m in worker.offer.models if tenant.may_use(m.id)]
                if worker.offer
                else [],
            }
            for (namespace, pool), worker in self._fleet.workers_by_pool()
            if tenant.limits.models is None or any(map(tenant.may_use, worker.group.models))
        ]
        return json_response(
            {"workers": workers, "queued": self._queue.length, "discovery_age_seconds": self._age()}
        )

    def _pools(self, tenant: Tenant) -> web.Response:
        catalog = visible(self._fleet.catalog, tenant.limits.models)
        return json_response({"pools": pool_rows(catalog, self._queue.held(), self._metrics)})

    def _capabilities(self, offer: Offer) -> web.Response:
        self._require_discovery()
        queued = self._queue.length
        load = Load(self._activity.requests - queued, queued, self._activity.idle_seconds())
        return json_response(msgspec.structs.replace(offer, load=load))
