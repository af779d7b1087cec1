"""Requests to the API server, in plain JSON. Typed client models would cost most of the CPU."""

from collections.abc import AsyncIterator
from http import HTTPStatus

import aiohttp
import msgspec

from inferpool.api_server import Login
from inferpool_operator import metrics
from inferpool_operator.kube.kinds import Kind
from inferpool_operator.objects import Json, Key

CONNECTIONS = 16
PAGE_SIZE = 100
_MAX_OBJECT_BYTES = 4 << 20
# A misspelt field in a pool's podTemplate should be refused, not dropped.
_STRICT = {"fieldValidation": "Strict", "fieldManager": "inferpool-operator"}


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


# What any request may raise.
FAILURES = (Refused, aiohttp.ClientError, TimeoutError)


class Api:
    def __init__(self, login: Login) -> None:
        self._login = login
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=30)
        self._session = login.session(timeout, CONNECTIONS)

    async def close(self) -> None:
        await self._session.close()

    async def get(self, kind: Kind, key: Key) -> Json | None:
        try:
            return await self._send("GET", kind.path(*key))
        except Refused as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def pages(self, kind: Kind, namespace: str, selector: str) -> AsyncIterator[Json]:
        """A list, a page at a time. All pages are from one moment."""
        query = {"labelSelector": selector, "limit": str(PAGE_SIZE)}
        while True:
            page = await self._send("GET", kind.path(namespace), query=query)
            yield page
            if not (rest := page["metadata"].get("continue")):
                return
            query["continue"] = rest

    async def watch(
        self, kind: Kind, namespace: str, selector: str, version: str, seconds: int
    ) -> AsyncIterator[Json]:
        query = {"watch": "true", "labelSelector": selector, "resourceVersion": version}
        query["timeoutSeconds"] = str(seconds)
        # A session of its own, so that a watch takes no connection from the writes.
        async with (
            self._login.session(aiohttp.ClientTimeout(total=seconds + 10)) as session,
            session.get(
                self._login.url(kind.path(namespace)),
                params=query,
                read_bufsize=_MAX_OBJECT_BYTES,
                raise_for_status=True,
            ) as response,
        ):
            async for line in response.content:
                yield msgspec.json.decode(line)

    async def review(self, kind: Kind, spec: Json) -> Json:
        """Ask a question such as a TokenReview. Nothing is stored."""
        body = {"apiVersion": kind.api_version, "kind": kind.name, "spec": spec}
        answer: Json = (await self._send("POST", kind.path(), body))["status"]
        return answer

    async def create(self, kind: Kind, obj: Json) -> Json:
        return await self._write("POST", kind, kind.path(obj["metadata"]["namespace"]), obj)

    async def replace(self, kind: Kind, obj: Json, subresource: str = "") -> Json:
        """Refused with 409 unless `obj` carries the current resourceVersion."""
        return await self._write("PUT", kind, kind.path(*Key.of(obj)) + subresource, obj)

    async def patch(self, kind: Kind, key: Key, changes: Json) -> Json:
        return await self._write("PATCH", kind, kind.path(*key), changes)

    async def delete(self, kind: Kind, key: Key) -> Json:
        metrics.WRITES.labels(kind.plural).inc()
        return await self._send("DELETE", kind.path(*key))

    async def _write(self, method: str, kind: Kind, path: str, obj: Json) -> Json:
        metrics.WRITES.labels(kind.plural).inc()
        typed = obj | {"apiVersion": kind.api_version, "kind": kind.name}
        return await self._send(method, path, typed, _STRICT)

    async def _send(
        self, method: str, path: str, body: Json | None = None, query: dict[str, str] | None = None
    ) -> Json:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with self._session.request(
            method,
            self._login.url(path),
            params=query,
            data=body and msgspec.json.encode(body),
            headers={"Content-Type": media},
        ) as response:
            text = await response.read()
        if response.content_type != "application/json":
            raise Refused(response.status, f"{method} {path}: {response.status} {response.reason}")
        answer: Json = msgspec.json.decode(text)
        if not response.ok:
            raise Refused(response.status, answer.get("message", ""))
        return answer
