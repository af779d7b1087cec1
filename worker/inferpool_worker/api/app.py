"""The application: its routes, and what stands around every one of them."""

import logging
import time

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
from inferpool_worker.api.state import ARRIVAL, BODY, STATE, TENANT, State
from inferpool_worker.schema import invalid

log = logging.getLogger(__name__)

PROTOCOLS = (
    *(chat, completions, messages, responses, generate, tokenize, sessions),
    *(embeddings, rerank, speech, transcriptions),
)
MAX_BODY_BYTES = 32 * 2**20
_ALL_BODIES_BYTES = 8 * MAX_BODY_BYTES


def make_app(state: State) -> web.Application:
    app = web.Application(middlewares=[_errors, _admission])
    app[STATE] = state
    for module in (*PROTOCOLS, status):
        app.add_routes(module.routes)
    app.on_response_prepare.append(_before_reply)
    metrics.RUNNING.set_function(lambda: state.load().running)
    metrics.QUEUED.set_function(lambda: state.load().queued)
    return app


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error_response(error, request.path)
    except web.HTTPException as error:
        message = f"{request.method} {request.path[:256]}: {error.reason.lower()}"
        return error_response(ApiError(error.status, message, code="unknown_route"), request.path)
    except Exception:
        log.exception("a request failed")
        return error_response(ApiError(500, "the worker failed; its log says why"), request.path)


@web.middleware
async def _admission(request: web.Request, handler: Handler) -> web.StreamResponse:
    request[ARRIVAL], request[TENANT] = time.monotonic(), ""
    if request.method != "POST" or request.match_info.http_exception:
        return await handler(request)
    state = request.app[STATE]
    if state.in_flight >= state.served.concurrency + state.settings.max_queue:
        raise _busy("the worker's queue is full")
    state.in_flight += 1
    body = request[BODY] = bytearray()
    try:
        await _read_body(request, state, body)
        return await handler(request)
    finally:
        state.in_flight -= 1
        state.body_bytes -= len(request.pop(BODY))
        state.last_busy = time.monotonic()


def _busy(message: str) -> ApiError:
    return ApiError(429, message, code="overloaded", retry_after=1)


async def _read_body(request: web.Request, state: State, body: bytearray) -> None:
    try:
        async for chunk in request.content.iter_any():
            body += chunk
            state.body_bytes += len(chunk)
            if max(len(body), request.content_length or 0) > MAX_BODY_BYTES:
                message = f"the body is above the limit of {MAX_BODY_BYTES // 2**20} MiB"
                raise ApiError(413, message, code="request_too_large")
            if state.body_bytes > _ALL_BODIES_BYTES:
                raise _busy("the worker holds too many large requests")
    except web.RequestPayloadError:
        raise invalid(None, "the body does not match its headers") from None


async def _before_reply(request: web.Request, response: web.StreamResponse) -> None:
    others = request.app[STATE].in_flight - (BODY in request)
    response.headers[LOAD_HEADER] = str(others)
    request_id = request.headers.get(REQUEST_ID_HEADER, "")
    if request_id and request_id.isascii():
        response.headers[REQUEST_ID_HEADER] = request_id
    if request.method != "GET":
        resource = request.match_info.route.resource
        metrics.REQUESTS.labels(resource.canonical if resource else "other", response.status).inc()
