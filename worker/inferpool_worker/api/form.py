"""Reads a multipart form from a body that is already in memory."""

from aiohttp import web

from inferpool.forms import malformed, parts_of
from inferpool_worker.api.state import BODY
from inferpool_worker.schema import invalid

_MOST_PARTS = 64


def read_form(request: web.Request) -> dict[str, list[bytes]]:
    """The values under each name, in order."""
    kind = request.headers.get("Content-Type", "").encode(errors="replace")
    if not kind.lower().startswith(b"multipart/form-data"):
        raise invalid(None, "the body must be multipart/form-data, as curl -F sends it")
    fields: dict[str, list[bytes]] = {}
    for name, _, start, end in parts_of(request[BODY], kind, _MOST_PARTS):
        if name is None:
            raise malformed("a part has no name")
        value = bytes(memoryview(request[BODY])[start:end])
        fields.setdefault(name.decode(errors="replace"), []).append(value)
    return fields
