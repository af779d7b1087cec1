"""The application: its routes, and what stands around every one of them."""

import asyncio
import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from inferpool.errors import ApiError
from inferpool.names import LOAD_HEADER, REQUEST_ID_HEADER
from inferpool.serving import error_response
from inferpool_worker import metrics
from inferpool_worker.api import (
    chat,
    completions,
    embeddings,
    generate,
    messages,
    rerank,
    responses,
    sessions,
    speech,
    status,
    tokenize,
    transcriptions,
)
from inferpool_worker.api.admission import admission
from inferpool_worker.api.state import BODY, STATE, State
from inferpool_worker.tenancy import TenantThreads

log = logging.getLogger(__name__)

PROTOCOLS = (
    *(chat, completions, messages, responses, generate, tokenize, sessions),
    *(embeddings, rerank, speech, transcriptions),
)


def make_app(state: State) -> web.Application:
    app = web.Application(middlewares=[_errors, admission], handler_args={"auto_decompress": False})
    app[STATE] = state
    for module in (*PROTOCOLS, status):
        app.add_routes(module.routes)
    app.on_startup.append(_part_threads)
    app.on_response_prepare.append(_before_reply)
    metrics.RUNNING.set_function(lambda: state.load().running)
    metrics.QUEUED.set_function(lambda: state.load().queued)
    return app


async def _part_threads(app: web.Application) -> None:
    asyncio.get_running_loop().set_default_executor(TenantThreads())


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error_response(error, request.path)
    except web.HTTPException as error:
        message = f"{request.method} {request.path[:256]}: {error.reason.lower()}"
        return error_response(ApiError(error.status, message, code="not_found"), request.path)
    except Exception:
        log.exception("a request failed")
        return error_response(ApiError(500, "the worker failed; its log says why"), request.path)


async def _before_reply(request: web.Request, response: web.StreamResponse) -> None:
    others = request.app[STATE].in_flight - (BODY in request)
    response.headers[LOAD_HEADER] = str(others)
    request_id = request.headers.get(REQUEST_ID_HEADER, "")
    if request_id and request_id.isascii():
        response.headers[REQUEST_ID_HEADER] = request_id
    if request.method != "GET":
        resource = request.match_info.route.resource
        metrics.REQUESTS.labels(resource.canonical if resource else "other", response.status).inc()
