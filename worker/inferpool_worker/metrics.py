"""What `/metrics` reports. No label comes from a request; tenants come from the key file."""

import collections
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from inferpool_worker.tenancy import CALLER

disable_created_metrics()  # type: ignore[no-untyped-call]

_PREFIX = "inferpool_worker_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class TenantCounter:
    """Adds to the series of the tenant whose request is being served."""

    def __init__(self, name: str, text: str) -> None:
        self._counter = Counter(_PREFIX + name, text, ["tenant"])

    def inc(self, amount: int) -> None:
        self._counter.labels(CALLER.get().name).inc(amount)
        if (counts := _TALLY.get()) is not None:
            counts[self] += amount


_TALLY = ContextVar[collections.Counter[TenantCounter] | None]("tally", default=None)


@contextmanager
def tally() -> Iterator[collections.Counter[TenantCounter]]:
    """What the current request adds to each TenantCounter."""
    counts = collections.Counter[TenantCounter]()
    with_counts = _TALLY.set(counts)
    try:
        yield counts
    finally:
        _TALLY.reset(with_counts)


REQUESTS = Counter(_PREFIX + "requests", "Requests answered.", ["route", "status"])
RUNNING = Gauge(_PREFIX + "requests_running", "Requests within the concurrency.")
QUEUED = Gauge(_PREFIX + "requests_queued", "Requests beyond the concurrency.")
PROMPT_TOKENS = TenantCounter("prompt_tokens", "Tokens of input.")
CACHED_TOKENS = TenantCounter("cached_tokens", "Tokens of input found in the prefix cache.")
GENERATED_TOKENS = TenantCounter("generated_tokens", "Tokens of output.")
ACCEPTED_DRAFTS = Counter(_PREFIX + "accepted_draft_tokens", "Tokens of output that were guessed.")
FIRST_TOKEN_SECONDS = Histogram(
    _PREFIX + "first_token_seconds",
    "From a request's arrival to its first token.",
    buckets=_SECONDS,
)
STEP_SECONDS = Histogram(_PREFIX + "step_seconds", "One step of the batch.", buckets=_SECONDS)
MODEL_SECONDS = Counter(_PREFIX + "model_seconds", "The part of the steps spent in the model.")
PREEMPTIONS = Counter(_PREFIX + "preemptions", "Sequences that gave up their KV to others.")
KV_USAGE = Gauge(_PREFIX + "kv_cache_usage_ratio", "The share of KV blocks in running sequences.")
