"""`/v1/sessions`, and the header that names a session."""

from aiohttp import web

from inferpool.names import SESSION_HEADER
from inferpool_worker.api import session_store
from inferpool_worker.api.state import STATE, TENANT
from inferpool_worker.api.wire import json_response, read
from inferpool_worker.schema import Body, invalid

_LONGEST_ID = 128

routes = web.RouteTableDef()


class SessionRequest(Body):
    model: str


def session_id(request: web.Request) -> str | None:
    if (name := request.headers.get(SESSION_HEADER)) is None:
        return None
    name = name.strip()
    if not name.isprintable() or not 1 <= len(name.encode()) <= _LONGEST_ID:
        raise invalid("X-Session-Id", f"must be 1 to {_LONGEST_ID} bytes of text")
    return name


def is_stored(name: str | None) -> bool:
    """Whether the worker holds this session's conversation. Other ids only group requests."""
    return name is not None and name.startswith(session_store.PREFIX)


def refuse_stored_session(request: web.Request) -> None:
    if is_stored(session_id(request)):
        raise invalid("X-Session-Id", "a stored session holds messages; use a chat route")


@routes.post("/v1/sessions")
async def create(request: web.Request) -> web.Response:
    state = request.app[STATE]
    state.text_model((await read(request, SessionRequest)).model)
    return json_response({"id": state.sessions.create(request[TENANT]), "object": "session"})


@routes.delete("/v1/sessions/{id}")
async def delete(request: web.Request) -> web.Response:
    request.app[STATE].sessions.delete(request[TENANT], request.match_info["id"])
    return web.Response(status=204)
