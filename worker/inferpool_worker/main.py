"""The worker's life: listen, load, serve, drain."""

import asyncio
import logging
import os
import sys
import threading
import time
from concurrent.futures import Future
from typing import Any

import uvloop
from aiohttp import web

from inferpool import memory, slow_callers
from inferpool.serving import listen, stop_signal
from inferpool_worker import loading
from inferpool_worker.api.app import make_app
from inferpool_worker.api.state import State
from inferpool_worker.models.files import open_files
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings, from_flags

log = logging.getLogger(__name__)

# Routers go on sending requests until they hear that a worker is leaving.
_QUIET_SECONDS = 1.0
_KEEP_ALIVE_SECONDS = 3600


def run(flags: dict[str, Any]) -> None:
    uvloop.run(_serve(from_flags(flags)))
    # The model's threads may be in mid-step, and ONNX Runtime aborts when torn down under them.
    sys.stderr.flush()
    os._exit(0)


async def _serve(settings: Settings) -> None:
    started, state, stopping = time.monotonic(), State(settings), stop_signal()
    app = make_app(state)
    if settings.otlp_endpoint:
        from inferpool_worker.tracing import trace

        trace(app, settings.otlp_endpoint)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    await listen(runner, settings.host, settings.port)
    # Slower than a router to drop a reader, since its reader is often a router with a slow one.
    chores = [asyncio.create_task(slow_callers.drop_stalled(runner, 2 * slow_callers.READ_SECONDS))]
    if state.gate:
        chores.append(asyncio.create_task(state.gate.follow()))
    stopped, loaded = asyncio.ensure_future(stopping.wait()), _load_in_thread(settings)
    either: list[asyncio.Future[Any]] = [stopped, loaded]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if loaded.done():
        state.become_ready(*loaded.result())
        memory.collect_rarely()
        chores.append(asyncio.create_task(memory.recycle(lambda: state.load().idle_seconds > 2)))
        address, seconds = f"http://{settings.host}:{settings.port}", time.monotonic() - started
        log.info("serving %s at %s after %.1f s", ", ".join(state.names), address, seconds)
        await stopped
        await _drain(state, stopping)
    await runner.cleanup()


def _load_in_thread(settings: Settings) -> "asyncio.Future[tuple[Served, str | None]]":
    """On a daemon thread, so that a signal need not wait for a download."""
    loop, result = asyncio.get_running_loop(), Future[tuple[Served, str | None]]()

    def load() -> None:
        try:
            files = open_files(settings.model, settings.revision)
            result.set_result((loading.load(files, settings, loop), files.revision))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=load, name="loading", daemon=True).start()
    return asyncio.wrap_future(result)


async def _drain(state: State, signalled: asyncio.Event) -> None:
    """Answer until all is quiet, the time is up, or a second signal comes."""
    state.draining = True
    signalled.clear()
    began = time.monotonic()
    while not signalled.is_set() and time.monotonic() - began < state.settings.drain_seconds:
        if min(state.load().idle_seconds, time.monotonic() - began) >= _QUIET_SECONDS:
            return
        await asyncio.sleep(0.05)
    if state.in_flight:
        log.warning("stopping with %d requests unfinished", state.in_flight)
