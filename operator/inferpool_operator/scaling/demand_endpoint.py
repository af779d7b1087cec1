"""`POST /v1/demand`, where routers report the requests that they hold."""

import hashlib
import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web

from inferpool.names import GROUP
from inferpool_operator.kube.api import FAILURES, Api
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import ACCESS_REVIEW, POOL, TOKEN_REVIEW
from inferpool_operator.objects import Key
from inferpool_operator.scaling.demand import Demand

AUDIENCE = "inferpool-operator"
_TRUST_SECONDS = 120


class _Held(msgspec.Struct):
    namespace: str
    name: str
    held: Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class _Report(msgspec.Struct):
    router: Annotated[str, msgspec.Meta(max_length=253)]
    pools: list[_Held]


class DemandEndpoint:
    """Whoever may list a namespace's pools, as every router must, may report demand for them."""

    def __init__(self, api: Api, cache: Cache, demand: Demand, wake: Callable[[Key], None]) -> None:
        self._api = api
        self._cache = cache
        self._demand = demand
        self._wake = wake
        # By token digest and namespace: until when the API server's yes stands.
        self._trusted: dict[tuple[bytes, str], float] = {}

    async def handle(self, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token or not token.isascii():
            raise web.HTTPUnauthorized(text="send a service account's token as a bearer token")
        try:
            report = msgspec.json.decode(await request.read(), type=_Report)
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=str(error)) from error

        held = {Key(pool.namespace, pool.name): pool.held for pool in report.pools}
        held = {key: count for key, count in held.items() if self._cache.get(POOL, key)}
        try:
            for namespace in {key.namespace for key in held} or {""}:
                await self._check(token, namespace)
        except FAILURES as error:
            raise web.HTTPServiceUnavailable(text="cannot check the token just now") from error

        self._demand.report(report.router, held, time.monotonic())
        for key in held:
            self._wake(key)
        return web.Response(status=204)

    async def _check(self, token: str, namespace: str) -> None:
        """With no namespace, only that the token is good."""
        key, now = (hashlib.sha256(token.encode()).digest(), namespace), time.monotonic()
        if self._trusted.get(key, 0) > now:
            return
        review = await self._api.review(TOKEN_REVIEW, {"token": token, "audiences": [AUDIENCE]})
        if not review.get("authenticated"):
            raise web.HTTPUnauthorized(text=f"the token is not valid for the audience {AUDIENCE}")
        user = review["user"]
        if namespace:
            what = {"verb": "list", "group": GROUP, "resource": POOL.plural, "namespace": namespace}
            question = {"user": user["username"], "groups": user.get("groups", [])}
            access = await self._api.review(ACCESS_REVIEW, question | {"resourceAttributes": what})
            if not access.get("allowed"):
                raise web.HTTPForbidden(text=f"{user['username']} may not list these pools")
        self._trusted = {known: until for known, until in self._trusted.items() if until > now}
        self._trusted[key] = now + _TRUST_SECONDS
