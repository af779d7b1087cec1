"""What the worker says about itself."""

import time

import prometheus_client
from aiohttp import web

from inferpool.capabilities import Offer, OfferedModel
from inferpool.errors import ApiError
from inferpool_worker.api.state import STATE
from inferpool_worker.api.wire import json_response

_STARTED = int(time.time())

routes = web.RouteTableDef()


@routes.get("/live")
async def live(request: web.Request) -> web.Response:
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
    offered = tuple(sorted(state.served.capabilities))
    offer = Offer(
        models=tuple(OfferedModel(name, offered) for name in state.names),
        max_concurrency=state.served.concurrency,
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
    listed = list(map(_described, request.app[STATE].names))
    return json_response({"object": "list", "data": listed})


@routes.get("/v1/models/{name:.+}")
async def model(request: web.Request) -> web.Response:
    request.app[STATE].require(request.match_info["name"])
    return json_response(_described(request.match_info["name"]))


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
