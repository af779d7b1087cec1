"""A local copy of one Kubernetes collection: list, then watch, and list again when told to."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec

from inferpool.logs import fields

log = logging.getLogger(__name__)

T = TypeVar("T")
Resource = Mapping[str, Any]

_PAGE_SIZE = 250
# The server ends a watch after about this long. One that is silent for longer is dead.
_WATCH_SECONDS = 60
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 2
TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=_WATCH_SECONDS * 1.25 + 10)


class _Refused(Exception):
    def __init__(self, status: Resource) -> None:
        super().__init__(f"{status.get('code')} {status.get('message')}")
        # 410 says that our version is too old. After a restore it can also be too new.
        self.outdated = status.get("code") == 410 or "Too large resource version" in str(self)


class Watch(Generic[T]):
    def __init__(
        self,
        url: str,
        query: Mapping[str, str],
        convert: Callable[[Resource], T],
        on_change: Callable[[], None],
    ) -> None:
        self._url, self._query = url, query
        self._convert = convert
        self._on_change = on_change
        self._version: str | None = None
        self._lost_at: float | None = time.monotonic()
        self.items: dict[tuple[str, str], T] = {}
        self.listed = False
        self.problem = ""

    def age(self) -> float:
        return 0 if self._lost_at is None else time.monotonic() - self._lost_at

    async def run(self, session: aiohttp.ClientSession) -> None:
        retry = _FIRST_RETRY_SECONDS
        while True:
            started = time.monotonic()
            try:
                if self._version is None:
                    await self._list(session)
                await self._watch(session)
            except Exception as error:  # whatever answers at that address, the router goes on
                self._note(error)
            if time.monotonic() - started > _LAST_RETRY_SECONDS * 5:
                retry = _FIRST_RETRY_SECONDS
            # Jitter, or every sidecar would return to a restarted server at the same moment.
            await asyncio.sleep(retry * random.uniform(0.5, 1))
            retry = min(retry * 1.5, _LAST_RETRY_SECONDS)

    def _note(self, error: Exception) -> None:
        self._lost_at = self._lost_at or time.monotonic()
        problem = str(error) or type(error).__name__
        if isinstance(error, _Refused) and error.outdated:
            self._version = None
        elif problem != self.problem:
            log.warning("watch interrupted", extra=fields(url=self._url, cause=problem))
            self.problem = problem

    async def _list(self, session: aiohttp.ClientSession) -> None:
        items: dict[tuple[str, str], T] = {}
        query = {**self._query, "limit": str(_PAGE_SIZE)}
        while True:
            async with session.get(self._url, params=query) as response:
                await _check(response)
                page = msgspec.json.decode(await response.read())
            for resource in page.get("items") or ():
                self._store(items, resource)
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]
        self.items, self._version, self.listed = items, page["metadata"]["resourceVersion"], True
        self._on_change()

    async def _watch(self, session: aiohttp.ClientSession) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(int(_WATCH_SECONDS * random.uniform(0.75, 1.25))),
        }
        async with session.get(self._url, params=query) as response:
            await _check(response)
            self._lost_at, self.problem = None, ""
            async for line in _lines(response):
                event = msgspec.json.decode(line)
                self._apply(event["type"], event["object"])

    def _apply(self, kind: str, resource: Resource) -> None:
        if kind == "ERROR":
            raise _Refused(resource)
        self._version = resource["metadata"]["resourceVersion"]
        if kind != "BOOKMARK":
            self.items.pop(_key(resource), None)
            if kind != "DELETED":
                self._store(self.items, resource)
            self._on_change()

    def _store(self, items: dict[tuple[str, str], T], resource: Resource) -> None:
        try:
            items[_key(resource)] = self._convert(resource)
        except (LookupError, TypeError, AttributeError) as error:
            # One odd object must not keep the router from all the others.
            details = fields(object="/".join(_key(resource)), cause=repr(error))
            log.warning("object ignored", extra=details)


def _key(resource: Resource) -> tuple[str, str]:
    return resource["metadata"]["namespace"], resource["metadata"]["name"]


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        is_status = response.content_type == "application/json"
        message = (await response.json()).get("message") if is_status else response.reason
        raise _Refused({"code": response.status, "message": message})


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    # An object is at most 3 MiB, and more than aiohttp's default for a line.
    while line := await response.content.readline(max_line_length=16 << 20):
        yield line
