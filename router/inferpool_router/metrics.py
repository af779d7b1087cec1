"""Prometheus metrics. Requests only add to plain numbers, which are shaped when scraped.

Every label's value comes from discovery, the key file or a fixed set, never from a caller.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from inferpool.keys.gate import Gate
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.worker import State
from inferpool_router.selection.queue import Queue

_PREFIX = "inferpool_router_"
_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
_POOL = ["model", "pool"]
_WORKER = [*_POOL, "worker"]


class Histogram:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(_BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds


class Metrics(Collector):
    def __init__(self, fleet: Fleet, queue: Queue, gate: Gate | None) -> None:
        self._gate = gate
        self._fleet = fleet
        self._queue = queue
        # By model, pool and worker, and then the status or the outcome.
        self.requests: defaultdict[tuple[str, str, str, int], int] = defaultdict(int)
        self.setbacks: defaultdict[tuple[str, str, str, str], int] = defaultdict(int)
        # By model, pool and result. A dead worker's own series end before they are scraped.
        self.interruptions: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        # By tenant and status.
        self.tenant_requests: defaultdict[tuple[str, int], int] = defaultdict(int)
        # By model and pool.
        self.first_byte_seconds: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self.queue_seconds: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self._gauges: list[tuple[str, str, Callable[[], float]]] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        fleet.on_workers_dropped.append(self._forget_the_departed)

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        self._gauges.append((name, text, read))

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield _counter("requests", "Finished requests.", [*_WORKER, "status"], self.requests)
        retries = {key: n for key, n in self.setbacks.items() if key[3] != "broken"}
        broken = {key[:3]: n for key, n in self.setbacks.items() if key[3] == "broken"}
        text = "Attempts that a worker refused or failed, and that could be made again."
        yield _counter("retries", text, [*_WORKER, "reason"], retries)
        yield _counter("broken_replies", "Replies that were cut short.", _WORKER, broken)
        text = "Resumable streams whose worker died or hung."
        yield _counter("interrupted_streams", text, [*_POOL, "result"], self.interruptions)
        text = "From a request's arrival to the first byte of its reply."
        yield _histogram("time_to_first_byte_seconds", text, self.first_byte_seconds)
        yield _histogram("queue_wait_seconds", "Time in the queue.", self.queue_seconds)
        held = self._queue.held()
        queued = ((pool.key, held[pool.key]) for pool, _ in self._fleet.catalog.pools)
        yield _gauge("queued_requests", "Requests that wait.", ["namespace", "pool"], queued)
        yield from self._worker_gauges()
        if self._gate:
            yield from self._tenant_metrics(self._gate)
        for name, text, read in self._gauges:
            yield GaugeMetricFamily(_PREFIX + name, text, value=read())

    def _tenant_metrics(self, gate: Gate) -> Iterator[Metric]:
        _keep(self.tenant_requests, 0, set(gate.tenants))
        labels = ["tenant", "status"]
        yield _counter("tenant_requests", "Finished requests.", labels, self.tenant_requests)
        rows = (((name,), tenant.in_flight) for name, tenant in gate.tenants.items())
        yield _gauge("tenant_in_flight_requests", "Running or waiting.", ["tenant"], rows)
        text = "Whether the key file can be read. If not, every request is refused."
        yield GaugeMetricFamily(_PREFIX + "keys_readable", text, value=not gate.is_shut)

    def _worker_gauges(self) -> Iterator[Metric]:
        labels = ["namespace", "pool", "worker"]
        rows = [((*key, w.name), w) for key, w in self._fleet.workers_by_pool()]
        text = "This router's requests on the worker."
        yield _gauge("in_flight_requests", text, labels, ((k, w.in_flight) for k, w in rows))
        text = "The worker's requests from all routers, as far as is known."
        yield _gauge("worker_load", text, labels, ((k, w.load) for k, w in rows))
        ready = ((k, w.state is State.READY) for k, w in rows)
        yield _gauge("worker_ready", "Whether the worker takes requests.", labels, ready)

    def _forget_the_departed(self) -> None:
        """Pods come and go without end, and their series must go with them."""
        workers = {"", *(worker.name for worker in self._fleet.workers.values())}
        pools = {pool.name for pool, _ in self._fleet.catalog.pools}
        _keep(self.requests, 0, {"", *self._fleet.catalog.listings})
        _keep(self.requests, 2, workers)
        _keep(self.setbacks, 2, workers)
        _keep(self.interruptions, 1, pools)
        _keep(self.first_byte_seconds, 1, pools)
        _keep(self.queue_seconds, 1, pools)


def _keep(series: dict[Any, Any], label: int, values: set[str]) -> None:
    for key in [key for key in series if key[label] not in values]:
        del series[key]


def _counter(name: str, text: str, labels: list[str], counts: Mapping[Any, int]) -> Metric:
    family = CounterMetricFamily(_PREFIX + name, text, labels=labels)
    for key, count in counts.items():
        family.add_metric([str(value) for value in key], count)
    return family


def _gauge(
    name: str, text: str, labels: list[str], rows: Iterable[tuple[tuple[str, ...], float]]
) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, text, labels=labels)
    # A pod that moves to another address is listed twice for a moment.
    for key, value in dict(rows).items():
        family.add_metric(key, value)
    return family


def _histogram(name: str, text: str, histograms: Mapping[tuple[str, str], Histogram]) -> Metric:
    family = HistogramMetricFamily(_PREFIX + name, text, labels=_POOL)
    bounds = [*map(str, _BOUNDS), "+Inf"]
    for key, histogram in histograms.items():
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric(key, buckets, histogram.total)
    return family
