"""Picks the way to read a body, so that no body keeps the event loop from other requests."""

import asyncio
from collections.abc import Callable
from functools import partial

from inferpool_router.metadata.abridge import LONG_STRING, abridge
from inferpool_router.metadata.child_process import in_child
from inferpool_router.metadata.json_body import check_utf8, read_json
from inferpool_router.metadata.multipart import read_multipart
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.routes import Route

# The most that the event loop parses itself, and the most that it merely searches.
_MAX_PARSED = 1 << 20
_MAX_SEARCHED = 32 << 20


class BodyReader:
    def __init__(self) -> None:
        self._children = asyncio.Semaphore(2)

    async def needs(self, data: bytes | bytearray, route: Route, content_type: bytes) -> Needs:
        kind = content_type.lower()
        read: Callable[[], Needs]
        if not data:
            return Needs(route.requires)
        if kind.startswith(b"multipart/form-data"):
            read = partial(read_multipart, data, route, content_type)
            if len(data) <= _MAX_SEARCHED:
                return read()
        elif route.extra and not _meant_as_json(data, kind):
            return Needs(route.requires)
        elif len(data) > _MAX_SEARCHED:
            read = lambda: read_json(_prepared(data), route)  # noqa: E731
        elif len(text := _prepared(data)) > _MAX_PARSED:
            read = partial(read_json, text, route)
        else:
            return read_json(text, route)
        async with self._children:
            return await in_child(read)


def _prepared(data: bytes | bytearray) -> bytes | bytearray:
    check_utf8(data)
    return abridge(data) if len(data) > LONG_STRING else data


def _meant_as_json(data: bytes | bytearray, kind: bytes) -> bool:
    sent_by_curl = kind.startswith(b"application/x-www-form-urlencoded") and data[:1] == b"{"
    return b"json" in kind or sent_by_curl
