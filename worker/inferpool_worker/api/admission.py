"""Who gets in: the key, the tenant's limits, a place in the queue, and memory for the body."""

import time

from aiohttp import web
from aiohttp.typedefs import Handler

from inferpool.compression import compression_of, expanded
from inferpool.errors import ApiError
from inferpool.keys.tenant import ANYONE, Tenant, outranks
from inferpool.slow_callers import keeping_pace
from inferpool_worker.api.state import ARRIVAL, BODY, STATE, TENANT, State
from inferpool_worker.schema import invalid
from inferpool_worker.tenancy import CALLER

MAX_BODY_BYTES = 32 * 2**20
_ALL_BODIES_BYTES = 8 * MAX_BODY_BYTES
_KEYLESS = frozenset({"/live", "/ready", "/health", "/metrics", "/v1/capabilities"})


@web.middleware
async def admission(request: web.Request, handler: Handler) -> web.StreamResponse:
    state = request.app[STATE]
    tenant = _tenant(request, state)
    CALLER.set(tenant)
    request[ARRIVAL], request[TENANT] = time.monotonic(), tenant.name
    if request.method != "POST" or request.match_info.http_exception:
        return await handler(request)
    places = state.served.concurrency + state.settings.max_queue
    if state.in_flight >= places:
        _claim_share(tenant, {who: who.in_flight for who in state.body_bytes}, 1, places, "queue")
    tenant.enter()
    state.in_flight += 1
    state.body_bytes[tenant] += 0
    body = request[BODY] = bytearray()
    try:
        await _read_body(request, state, tenant, body)
        return await handler(request)
    finally:
        tenant.leave()
        state.in_flight -= 1
        state.body_bytes[tenant] -= len(request.pop(BODY))
        if not tenant.in_flight:
            del state.body_bytes[tenant]
        state.last_busy = time.monotonic()


def _tenant(request: web.Request, state: State) -> Tenant:
    if state.gate is None or request.path in _KEYLESS:
        return ANYONE
    given = (request.headers.get(name, "") for name in ("Authorization", "x-api-key"))
    return state.gate.tenant(*(value.encode(errors="replace") for value in given))


def _claim_share(tenant: Tenant, has: dict[Tenant, int], more: int, limit: int, what: str) -> None:
    """Past a limit, only a tenant that others have crowded out goes on, and only to twice it."""
    wanted = has.get(tenant, 0) + more
    crowded_out = any(outranks(tenant, wanted, *holder) for holder in has.items())
    within_share = wanted <= max(limit / len({*has, tenant}), 1)
    if not (crowded_out and within_share and sum(has.values()) + more <= 2 * limit):
        raise ApiError(429, f"the worker's {what} is full", code="overloaded", retry_after=1)


async def _read_body(request: web.Request, state: State, tenant: Tenant, body: bytearray) -> None:
    declared, held = request.content_length or 0, state.body_bytes

    def keep(chunk: bytes) -> None:
        _check_size(len(body) + len(chunk))
        if held.total() + len(chunk) > _ALL_BODIES_BYTES:
            _claim_share(tenant, held, len(chunk), _ALL_BODIES_BYTES, "memory for bodies")
        body.extend(chunk)
        held[tenant] += len(chunk)

    _check_size(declared)
    try:
        async with keeping_pace(declared) as arrived:
            async for chunk in request.content.iter_any():
                keep(chunk)
                arrived(len(chunk))
    except web.RequestPayloadError:
        raise invalid(None, "the body does not match its headers") from None
    if body and (compression := compression_of(request.headers.get("Content-Encoding", ""))):
        sent = bytes(body)
        held[tenant] -= len(body)
        body.clear()
        async for chunk in expanded([sent], compression):
            keep(chunk)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"the body is above the limit of {MAX_BODY_BYTES // 2**20} MiB"
        raise ApiError(413, message, code="payload_too_large")
