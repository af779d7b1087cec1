"""A span around each request for work. Imported only with --otlp-endpoint."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler
from opentelemetry.trace import SpanKind, get_current_span

from inferpool.names import REQUEST_ID_HEADER
from inferpool.tracing import Tracing, describe, describe_reply
from inferpool_worker import metrics
from inferpool_worker.api.state import STATE, TENANT

_TOKENS = {
    "gen_ai.usage.input_tokens": metrics.PROMPT_TOKENS,
    "gen_ai.usage.cache_read.input_tokens": metrics.CACHED_TOKENS,
    "gen_ai.usage.output_tokens": metrics.GENERATED_TOKENS,
}


def trace(app: web.Application, endpoint: str) -> None:
    tracing = Tracing("inferpool-worker", endpoint)

    @web.middleware
    async def spans(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        if resource is None or request.method in ("GET", "HEAD"):
            return await handler(request)
        name = f"{request.method} {resource.canonical}"
        with (
            tracing.span(name, SpanKind.SERVER, request.headers) as span,
            metrics.tally() as tokens,
        ):
            try:
                response = await handler(request)
                describe_reply(span, response.status)
                return response
            finally:
                facts = {
                    "http.request.method": request.method,
                    "http.route": resource.canonical,
                    "inferpool.request_id": request.headers.get(REQUEST_ID_HEADER),
                    "inferpool.tenant": request.get(TENANT),
                    "inferpool.source": app[STATE].settings.model,
                }
                describe(span, facts)
                describe(span, {name: tokens[counter] for name, counter in _TOKENS.items()})

    async def mark_first_byte(request: web.Request, response: web.StreamResponse) -> None:
        get_current_span().add_event("first byte")

    async def close(app: web.Application) -> None:
        await asyncio.to_thread(tracing.close)

    app.middlewares.insert(0, spans)
    app.on_response_prepare.append(mark_first_byte)
    app.on_cleanup.append(close)
