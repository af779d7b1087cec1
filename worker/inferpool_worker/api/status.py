"""What the worker says about itself."""

import time

import prometheus_client
from aiohttp import web

from inferpool.capabilities import Offer, OfferedModel
from inferpool.errors import ApiError
from inferpool_worker.api.state import STATE, State
from inferpool_worker.api.wire import json_response
from inferpool_worker.tenancy import CALLER

_STARTED = int(time.time())

routes = web.RouteTableDef()


def _require_progress(state: State) -> None:
    """Routers then take the worker's requests elsewhere, and Kubernetes restarts it."""
    text = state.served.text if state.loaded else None
    if text and text.engine.is_stuck:
        raise ApiError(503, "a step of the model does not end", code="engine_stuck")


@routes.get("/live")
async def live(request: web.Request) -> web.Response:
    _require_progress(request.app[STATE])
    return json_response({"status": "live"})


@routes.get("/ready")
@routes.get("/health")
async def ready(request: web.Request) -> web.Response:
    state = request.app[STATE]
    state.require(None)
    if state.draining:
        raise ApiError(503, "the worker is shutting down", code="draining")
    return json_response({"status": "ready"})


@routes.get("/v1/capabilities")
async def capabilities(request: web.Request) -> web.Response:
    state = request.app[STATE]
    _require_progress(state)
    offered = tuple(sorted(state.served.capabilities))
    offer = Offer(
        models=tuple(OfferedModel(name, offered) for name in state.names),
        max_concurrency=state.served.concurrency,
        resumable=state.served.text is not None,
        worker_id=state.worker_id,
        source=state.settings.model,
        revision=state.revision,
        load=state.load(),
    )
    return json_response(offer)


def _described(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "inferpool"}


@routes.get("/v1/models")
async def models(request: web.Request) -> web.Response:
    listed = list(map(_described, filter(CALLER.get().may_use, request.app[STATE].names)))
    return json_response({"object": "list", "data": listed})


@routes.get("/v1/models/{name:.+}")
async def model(request: web.Request) -> web.Response:
    request.app[STATE].require(request.match_info["name"])
    return json_response(_described(request.match_info["name"]))


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
