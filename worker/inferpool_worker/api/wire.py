"""JSON in; JSON and server-sent events out."""

import asyncio
import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import pydantic_core
from aiohttp import web
from pydantic import BaseModel

from inferpool.errors import ApiError
from inferpool_worker.api.json_size import MOST_ITEMS, check_json_size
from inferpool_worker.api.resumption import asked
from inferpool_worker.api.state import BODY
from inferpool_worker.schema import invalid, validate

B = TypeVar("B", bound=BaseModel)
T = TypeVar("T")

encode = msgspec.json.Encoder().encode
DONE = b"data: [DONE]\n\n"
_SMALL_BODY = 16 * 1024


async def off_loop(request: web.Request, work: Callable[[], T], *, slow: bool = False) -> T:
    """Do work that grows with the body on another thread, unless it is too little to matter."""
    if slow or len(request[BODY]) > _SMALL_BODY:
        return await asyncio.to_thread(work)
    return work()


async def read(request: web.Request, model: type[B]) -> B:
    """The body is JSON whatever its content type says, so that `curl -d` works."""

    def parse() -> B:
        notes_bytes = asked(request).notes_bytes
        text = request[BODY][:-notes_bytes] if notes_bytes else request[BODY]
        if len(text) > MOST_ITEMS:
            check_json_size([text], "the body")
        try:
            data = pydantic_core.from_json(text.removeprefix(codecs.BOM_UTF8))
        except ValueError as error:
            problem = f"the body is not valid JSON in UTF-8: {error}"
            raise invalid(None, problem, "invalid_json") from None
        if not isinstance(data, dict):
            raise invalid(None, "the body must be a JSON object", "invalid_json")
        return validate(model, data)

    return await off_loop(request, parse)


def json_response(data: object) -> web.Response:
    return web.Response(body=encode(data), content_type="application/json")


def event(data: object) -> bytes:
    return b"data: %b\n\n" % encode(data)


def typed_event(kind: str, **fields: object) -> bytes:
    return b"event: %b\n%b" % (kind.encode(), event({"type": kind, **fields}))


@contextmanager
def fields_named(names: Mapping[str, str]) -> Iterator[None]:
    """Errors take the field names that the caller used. `names` maps a pattern for the start of
    our name to the caller's, which may refer to the pattern's groups. The first match counts."""
    try:
        yield
    except ApiError as error:
        for ours, theirs in names.items():
            if found := re.match(rf"{ours}\b", error.param or ""):
                problem, code = error.message.removeprefix(f"{error.param}: "), error.code
                raise invalid(found.expand(theirs), problem, code or "invalid_value") from None
        raise
