"""The gateway and the relay with spans around their steps.

They are subclasses, so that a router without tracing runs not one line for it.
"""

from opentelemetry.trace import Span, SpanKind, StatusCode

from inferpool.errors import ApiError
from inferpool.keys.tenant import Tenant
from inferpool.tracing import PROPAGATOR, Tracing, describe, describe_reply
from inferpool_router.metadata.headers import without_named
from inferpool_router.metadata.routes import Route
from inferpool_router.relay.attempt import Outcome
from inferpool_router.relay.call import Call
from inferpool_router.relay.relay import Relay
from inferpool_router.selection.picker import Lease
from inferpool_router.server.gateway import Gateway


def traced(endpoint: str) -> tuple[type[Gateway], type[Relay]]:
    tracing = Tracing("inferpool-router", endpoint)

    class TracedGateway(Gateway):
        async def _pass_on(self, call: Call, route: Route | None, tenant: Tenant) -> None:
            # Any other path is the caller's own text, and may hold a session's secret id.
            known = route or call.path in self.fleet.catalog.extra_routes
            method, path = call.request.method, call.path if known else None
            name = f"{method} {path}" if path else method
            with tracing.span(name, SpanKind.SERVER, call.request.headers) as span:
                try:
                    await super()._pass_on(call, route, tenant)
                except ApiError as error:
                    describe(span, {"error.type": error.code})
                    raise
                finally:
                    _describe_request(span, call, path, tenant)

    class TracedRelay(Relay):
        async def _wait(self, call: Call) -> Lease:
            with tracing.span("queue", SpanKind.INTERNAL):
                return await super()._wait(call)

        async def _send(self, call: Call, lease: Lease) -> tuple[Outcome, str]:
            with tracing.span("attempt", SpanKind.CLIENT) as span:
                describe(span, _place(lease))
                _pass_context_on(call)
                outcome, cause = await super()._send(call, lease)
                describe(span, {"inferpool.outcome": outcome.name.lower()})
                if outcome is not Outcome.DELIVERED:
                    span.set_status(StatusCode.ERROR)
                return outcome, cause

    return TracedGateway, TracedRelay


def _place(lease: Lease) -> dict[str, str]:
    return {
        "gen_ai.request.model": lease.model,
        "inferpool.pool": lease.pool.name,
        "inferpool.worker": lease.worker.name,
    }


def _describe_request(span: Span, call: Call, path: str | None, tenant: Tenant) -> None:
    facts: dict[str, str | int | None] = {
        "http.request.method": call.request.method,
        "http.route": path,
        "inferpool.request_id": call.request_id.decode(errors="replace"),
        "inferpool.tenant": tenant.name,
        "inferpool.attempts": call.attempts,
    }
    describe(span, {**facts, **(_place(call.lease) if call.lease else {})})
    describe_reply(span, call.status)


def _pass_context_on(call: Call) -> None:
    """The worker's span becomes a child of the current one, and not of the caller's."""
    context: dict[str, str] = {}
    PROPAGATOR.inject(context)
    kept = without_named(call.headers.forwarded.split(b"\r\n"), b"traceparent,tracestate")
    ours = (f"{name}: {value}".encode() for name, value in context.items())
    call.headers.forwarded = b"\r\n".join([*ours, *kept])
