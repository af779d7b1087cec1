"""From an HTTP request to its route and its needs."""

from collections import defaultdict
from zlib import crc32

from inferpool.errors import ApiError
from inferpool.keys.tenant import ANYONE, Tenant
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.reader import BodyReader
from inferpool_router.metadata.routes import END_SESSION, ROUTES, Route, extra_route
from inferpool_router.metadata.routing_headers import apply_routing_headers
from inferpool_router.metadata.sessions import apply_session, session_not_found
from inferpool_router.relay.call import Call


class Intake:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # One for each tenant, so that none waits while another's large bodies are read.
        self._readers = defaultdict[str, BodyReader](BodyReader)

    def route(self, path: str) -> Route:
        if route := ROUTES.get(path):
            return route
        if path in self._fleet.catalog.extra_routes:
            return extra_route(path)
        session_id = path.removeprefix(END_SESSION.path)
        # Nothing that a worker could resolve to another of its routes.
        if session_id != path and session_id.replace("-", "").replace("_", "").isalnum():
            return END_SESSION
        hint = "; try it with /v1 in front" if "/v1" + path in ROUTES else ""
        raise ApiError(404, f"there is no route {path[:200]}{hint}", code="not_found")

    async def read(self, call: Call, route: Route, tenant: Tenant) -> Needs:
        """Receives the body, and fills in the call's needs and request id."""
        headers, body = call.headers, call.body
        await body.receive(call.request, headers.values)
        content_type = headers.values.get(b"content-type", b"")
        reader = self._readers[tenant.name]
        needs = call.needs = await reader.needs(body.content, route, content_type)
        call.request_id = headers.request_id(needs.request_id)
        if headers.routing:
            declared = self._fleet.catalog.capability_words
            apply_routing_headers(needs, headers.routing, route, body.size, declared)
        if route is END_SESSION:
            apply_session(needs, call.path.rpartition("/")[2])
            if needs.session_worker is None:
                raise session_not_found()
        elif session_id := headers.session_id():
            apply_session(needs, session_id)
        if route.extra:
            needs.extra_route = route.path
        if tenant is not ANYONE:
            _apply_tenant(needs, tenant)
        return needs


def _apply_tenant(needs: Needs, tenant: Tenant) -> None:
    needs.tenant, needs.allowed = tenant, tenant.limits.models
    if needs.model:
        tenant.require(needs.model)
    # Tenants share no cache, so the same prompt is no reason for them to share a worker.
    if needs.affinity is not None:
        needs.affinity = crc32(tenant.name.encode(), needs.affinity)
