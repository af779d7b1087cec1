"""Where every request comes in: it is answered here, explained, or handed to the relay."""

import time
from dataclasses import dataclass

from aiohttp import web

from inferpool.errors import ApiError
from inferpool.keys.gate import Gate
from inferpool.keys.tenant import ANYONE, Tenant
from inferpool.names import LOAD_HEADER, REQUEST_ID_HEADER
from inferpool.serving import error_response
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.monitor import Monitor
from inferpool_router.metadata.routes import ROUTES, Route
from inferpool_router.metrics import Metrics
from inferpool_router.relay.call import Call
from inferpool_router.relay.relay import Relay
from inferpool_router.selection.picker import Picker
from inferpool_router.selection.plan import visible
from inferpool_router.server.activity import Activity
from inferpool_router.server.body import Body
from inferpool_router.server.explain import explain
from inferpool_router.server.intake import Intake
from inferpool_router.server.memory import MemoryBudget
from inferpool_router.server.pages import Pages, json_response
from inferpool_router.server.records import Records, request_id_of
from inferpool_router.settings import Settings

_EXPLAIN = "/explain"


class _AlreadySent(web.StreamResponse):
    """Tells aiohttp that the reply is out, and whether the connection stays open."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_SENT = _AlreadySent(keep_alive=False), _AlreadySent(keep_alive=True)


@dataclass(kw_only=True)
class Gateway:
    settings: Settings
    # None where keys are off.
    gate: Gate | None
    fleet: Fleet
    monitor: Monitor
    picker: Picker
    relay: Relay
    pages: Pages
    metrics: Metrics
    activity: Activity
    budget: MemoryBudget

    def __post_init__(self) -> None:
        self._intake = Intake(self.fleet)
        self._records = Records(self.fleet, self.metrics, self.settings.access_log)
        self._body_limit = min(self.settings.max_body_bytes, self.budget.largest_body)
        if self.settings.front:
            line = LOAD_HEADER.encode() + b": %d\r\n"
            self.relay.more_headers = lambda: line % (self.activity.requests - 1)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        call = Call(request, path, Body(self.budget, self._body_limit))
        route = ROUTES.get(path)
        tenant = ANYONE
        try:
            if route is None and (response := self._page(call)) is not None:
                return self._labelled(call, response)
            if self.gate:
                tenant = self._let_in(call)
            if route is None and path.startswith(_EXPLAIN + "/"):
                return self._labelled(call, await self._explain(call, tenant))
            await self._pass_on(call, route, tenant)
            return _SENT[call.keep_alive]
        except ApiError as error:
            # Its frames hold the body, and a cycle would keep them until the next collection.
            error.__traceback__ = None
            return self._labelled(call, error_response(error, call.path))
        finally:
            call.body.release()
            if tenant is not ANYONE:
                tenant.leave()

    async def handle_admin(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path in self.pages.admin:
            return await self.handle(request)
        message = f"this port serves only {', '.join(self.pages.admin)}"
        return error_response(ApiError(404, message, code="not_found"), request.path)

    def _tenant(self, call: Call) -> Tenant:
        if self.gate is None or call.path in self.pages.keyless:
            return ANYONE
        values = call.headers.values
        return self.gate.tenant(values.get(b"authorization", b""), values.get(b"x-api-key", b""))

    def _let_in(self, call: Call) -> Tenant:
        """Before the body is read, so that a refusal costs no memory."""
        tenant = ANYONE
        try:
            tenant = self._tenant(call)
            tenant.enter()
        except ApiError as error:
            call.status = error.status
            self._records.add(call, tenant, error.code)
            raise
        return tenant

    def _page(self, call: Call) -> web.Response | None:
        if page := self.pages.find(call.path):
            tenant = self._tenant(call)
            _require_method(call, "GET", "HEAD")
            return page(tenant)
        return None

    async def _explain(self, call: Call, tenant: Tenant) -> web.Response:
        call.path = call.path.removeprefix(_EXPLAIN)
        route = self._intake.route(call.path)
        _require_method(call, "POST")
        needs = await self._intake.read(call, route, tenant)
        catalog = visible(self.fleet.catalog, needs.allowed)
        return json_response(explain(catalog, needs, self.picker.plan(needs)))

    async def _pass_on(self, call: Call, route: Route | None, tenant: Tenant) -> None:
        activity = self.activity
        activity.requests += 1
        call.keep_alive = not activity.draining
        refusal = None
        try:
            route = route or self._intake.route(call.path)
            if route.method and call.request.method != route.method:
                _require_method(call, route.method)
            needs = await self._intake.read(call, route, tenant)
            if needs.session_worker and self.picker.plan(needs).error:
                await self._look_for_restarts(needs.model)
            await self.relay.deliver(call)
        except ApiError as error:
            call.status, refusal = error.status, error.code
            raise
        finally:
            activity.requests -= 1
            activity.last_ended = time.monotonic()
            self._records.add(call, tenant, refusal)

    async def _look_for_restarts(self, model: str | None) -> None:
        """A worker that has restarted in place has an identity that we have not heard yet."""
        workers = self.fleet.workers.values()
        await self.monitor.refresh(w for w in workers if model is None or model in w.group.models)

    def _labelled(self, call: Call, response: web.Response) -> web.Response:
        response.headers[REQUEST_ID_HEADER] = request_id_of(call)
        if call.attempts:
            response.headers["x-inferpool-attempts"] = str(call.attempts)
        if self.settings.front:
            response.headers[LOAD_HEADER] = str(self.activity.requests)
        # After a refused upload the rest of it may never come, and must not be awaited.
        if self.activity.draining or not call.request.content.is_eof():
            response.force_close()
        return response


def _require_method(call: Call, *methods: str) -> None:
    if call.request.method not in methods:
        message = f"{call.path} takes {methods[0]}, not {call.request.method}"
        raise ApiError(405, message, code="method_not_allowed")
