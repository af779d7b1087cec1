"""Puts the router together, runs it, and drains it on SIGTERM."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager

import uvloop
from aiohttp import web

from inferpool import memory, slow_callers
from inferpool.api_server import log_in
from inferpool.errors import StartupError
from inferpool.keys.gate import Gate
from inferpool.logs import fields
from inferpool.serving import listen, stop_signal
from inferpool_router.demand import DemandReporter
from inferpool_router.discovery.base import Discovery
from inferpool_router.discovery.cluster import ClusterDiscovery
from inferpool_router.discovery.front import FrontDiscovery
from inferpool_router.discovery.local import LocalDiscovery
from inferpool_router.discovery.static import StaticDiscovery
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.monitor import Monitor
from inferpool_router.metrics import Metrics
from inferpool_router.relay.relay import Relay
from inferpool_router.selection.picker import Picker
from inferpool_router.selection.policies import POLICIES
from inferpool_router.selection.queue import Queue
from inferpool_router.server.activity import QUIET_SECONDS, Activity
from inferpool_router.server.gateway import Gateway
from inferpool_router.server.memory import MemoryBudget, default_budget
from inferpool_router.server.pages import Pages
from inferpool_router.settings import Settings

log = logging.getLogger(__name__)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
Job = Callable[[], Coroutine[None, None, None]]


def run(settings: Settings) -> None:
    if settings.policy not in POLICIES:
        raise StartupError(f"--policy {settings.policy!r} is not one of {', '.join(POLICIES)}")
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stopping = stop_signal()
    async with serving(settings, await find_discovery(settings)) as activity:
        memory.collect_rarely()
        recycling = asyncio.create_task(memory.recycle())
        await stopping.wait()
        log.info("draining", extra=fields(requests=activity.requests))
        # Other routers send to one in front of an engine until they hear that it is leaving.
        linger = settings.linger_seconds or (QUIET_SECONDS if settings.front else 0)
        await activity.drain(settings.drain_seconds, linger)
        recycling.cancel()


@asynccontextmanager
async def serving(settings: Settings, discovery: Discovery) -> AsyncIterator[Activity]:
    """Serves until the block ends, and then ends the requests that are left."""
    gateway, jobs = _assemble(settings, discovery)
    runners = [await _start(gateway.handle, settings.host, settings.port)]
    if settings.admin_port:
        runners.append(await _start(gateway.handle_admin, settings.admin_host, settings.admin_port))
    log.info("router listening", extra=fields(host=settings.host, port=settings.port))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job()) for job in jobs]
        sweeps = (slow_callers.drop_stalled(each, slow_callers.READ_SECONDS) for each in runners)
        tasks += map(group.create_task, sweeps)
        try:
            yield gateway.activity
        finally:
            gateway.relay.stop()
            for runner in runners:
                await runner.cleanup()
            for task in tasks:
                task.cancel()


async def find_discovery(settings: Settings) -> Discovery:
    fleet = Fleet()
    if settings.front is not None:
        return FrontDiscovery(fleet, settings)
    if settings.workers:
        return StaticDiscovery(fleet, settings)
    if settings.local_pools:
        return LocalDiscovery(fleet, settings.local_pools)
    try:
        return ClusterDiscovery(fleet, settings, await log_in(settings.service_account_dir))
    except StartupError as error:
        raise StartupError(f"no --worker was given, and {error}") from error


def _assemble(settings: Settings, discovery: Discovery) -> tuple[Gateway, list[Job]]:
    fleet, activity = discovery.fleet, Activity()
    offer = discovery.offer if isinstance(discovery, FrontDiscovery) else None
    max_queue = settings.max_queue
    if offer and offer.max_concurrency:
        # As at any worker, the queue is short: what does not fit is better off at another pod.
        max_queue = min(max_queue, 2 * offer.max_concurrency)
    budget = MemoryBudget(settings.body_memory_bytes or default_budget())
    monitor = Monitor(fleet, discovery.inspect, discovery.probe_seconds)
    picker = Picker(fleet, POLICIES[settings.policy])
    queue = Queue(
        fleet,
        picker,
        max_queue,
        budget.size // 2,
        settings.overload_wait_seconds,
        overfill=offer is None,
    )
    gate = Gate(settings.keys) if settings.keys else None
    metrics = Metrics(fleet, queue, gate)
    metrics.gauge("body_bytes", "Request bodies in memory.", lambda: budget.used)
    metrics.gauge("body_budget_bytes", "The memory that bodies may take.", lambda: budget.size)
    metrics.gauge("discovery_age_seconds", "How long the API server has been away.", discovery.age)
    gateway_class, relay_class = Gateway, Relay
    if settings.otlp_endpoint:
        from inferpool_router.tracing import traced

        gateway_class, relay_class = traced(settings.otlp_endpoint)
    gateway = gateway_class(
        settings=settings,
        gate=gate,
        fleet=fleet,
        monitor=monitor,
        picker=picker,
        relay=relay_class(settings, fleet, picker, queue, metrics, budget),
        pages=Pages(discovery, activity, queue, metrics, offer),
        metrics=metrics,
        activity=activity,
        budget=budget,
    )
    jobs: list[Job] = [discovery.run, monitor.run]
    if gate:
        jobs.append(gate.follow)
    if url := settings.operator_url:
        jobs.append(DemandReporter(url, settings.operator_token_file, picker, queue).run)
    return gateway, jobs


async def _start(handler: Handler, host: str, port: int) -> web.BaseRunner:
    server = web.Server(
        handler,
        handler_cancellation=True,  # a caller that leaves ends its request at once
        auto_decompress=False,  # bodies pass on as they were sent
        access_log=None,
    )
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    await listen(runner, host, port)
    return runner
