"""Picks the way to read a body, so that no body keeps the event loop from other requests."""

import asyncio
from collections.abc import Callable

from inferpool_router.metadata.abridge import LONG_STRING, abridge
from inferpool_router.metadata.child_process import in_child
from inferpool_router.metadata.json_body import check_utf8, read_json
from inferpool_router.metadata.multipart import read_multipart
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.pieces import Pieces, joined, without_media
from inferpool_router.metadata.routes import Route

# The most that the event loop parses itself, and the most that it merely searches.
_MAX_PARSED = 1 << 20
_MAX_SEARCHED = 16 << 20
# Parsing takes time for each value, more than for each byte.
_MAX_VALUES = 50_000


class BodyReader:
    def __init__(self) -> None:
        self._children = asyncio.Semaphore(2)

    async def needs(self, body: Pieces, route: Route, content_type: bytes) -> Needs:
        kind = content_type.lower()
        if not body:
            return Needs(route.requires)
        if kind[:19] == b"multipart/form-data":
            if sum(map(len, body)) <= _MAX_SEARCHED:
                return read_multipart(joined(body), route, content_type)
            return await self._apart(_form, body, route, content_type)
        if route.extra and not _meant_as_json(body, kind):
            return Needs(route.requires)
        if len(body) == 1 and len(body[0]) <= LONG_STRING:
            return read_json(_prepared(body), route)
        body = without_media(body)
        if sum(map(len, body)) > _MAX_SEARCHED:
            return await self._apart(_json, body, route)
        text = _prepared(body)
        if _slow_to_parse(text):
            return await self._apart(read_json, text, route)
        return read_json(text, route)

    async def _apart(self, read: Callable[..., Needs], *arguments: object) -> Needs:
        async with self._children:
            return await in_child(lambda: read(*arguments))


def _form(body: Pieces, route: Route, content_type: bytes) -> Needs:
    return read_multipart(joined(body), route, content_type)


def _json(body: Pieces, route: Route) -> Needs:
    return read_json(_prepared(body), route)


def _prepared(body: Pieces) -> bytes | bytearray:
    data = joined(body)
    if not data.isascii():
        check_utf8(data)
    return abridge(data) if len(data) > LONG_STRING else data


def _slow_to_parse(text: bytes | bytearray) -> bool:
    # Up to a quarter of the limit, even a text of nothing but tiny values is quick enough.
    return len(text) > _MAX_PARSED or (
        len(text) > _MAX_PARSED // 4 and text.count(b",") > _MAX_VALUES
    )


def _meant_as_json(body: Pieces, kind: bytes) -> bool:
    sent_by_curl = kind.startswith(b"application/x-www-form-urlencoded") and body[0][:1] == b"{"
    return b"json" in kind or sent_by_curl
