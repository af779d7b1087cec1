"""OpenTelemetry, set up for one process. Nothing imports this unless --otlp-endpoint is given."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

PROPAGATOR = TraceContextTextMapPropagator()
_TRACES_PATH = "/v1/traces"
_BATCH_MILLISECONDS = 500
# A collector that is down holds up a process's exit by about twice this.
_EXPORT_SECONDS = 2
_LONGEST_VALUE = 256


class Tracing:
    def __init__(self, service: str, endpoint: str) -> None:
        resource = Resource.create({SERVICE_NAME: os.environ.get("OTEL_SERVICE_NAME") or service})
        url = endpoint.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
        exporter = OTLPSpanExporter(url, timeout=_EXPORT_SECONDS)
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(
            BatchSpanProcessor(exporter, schedule_delay_millis=_BATCH_MILLISECONDS)
        )
        self._tracer = self._provider.get_tracer("inferpool")

    @contextmanager
    def span(
        self, name: str, kind: SpanKind, headers: Mapping[str, str] | None = None
    ) -> Iterator[Span]:
        """A child of the span that the headers name, or else of the current one."""
        # An exception's message may quote the request, so none is recorded.
        with self._tracer.start_as_current_span(
            name,
            None if headers is None else PROPAGATOR.extract(headers),
            kind,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            yield span

    def close(self) -> None:
        """Sends the spans that are left."""
        self._provider.shutdown()


def describe(span: Span, attributes: Mapping[str, str | int | None]) -> None:
    """Leaves out what is unknown, and cuts what is long."""
    for name, value in attributes.items():
        if value:
            span.set_attribute(name, value[:_LONGEST_VALUE] if isinstance(value, str) else value)


def describe_reply(span: Span, status: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= 500:
        span.set_status(StatusCode.ERROR)
