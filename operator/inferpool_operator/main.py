"""Starts the operator's parts and connects them."""

import asyncio
import logging
import ssl
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from inferpool.api_server import log_in
from inferpool.errors import StartupError
from inferpool.logs import fields
from inferpool.names import DEMAND_ROUTE
from inferpool.serving import listen
from inferpool_operator.controller import Controller
from inferpool_operator.key_sync import KeySync
from inferpool_operator.kube import watches
from inferpool_operator.kube.api import Api
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.resync import Resync
from inferpool_operator.scaling.demand import Demand
from inferpool_operator.scaling.demand_endpoint import DemandEndpoint
from inferpool_operator.settings import Settings
from inferpool_operator.sidecar import webhook
from inferpool_operator.sidecar.access import SidecarAccess

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    # Empty: the operator's own. [""]: all of them.
    namespaces: list[str]
    host: str
    port: int
    webhook_port: int
    tls_dir: Path | None


def _application(resync: Resync, demand: DemandEndpoint) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        if dead := resync.dead_watches:
            raise web.HTTPServiceUnavailable(text=f"the watch of {', '.join(dead)} has stalled")
        return web.Response(text="ok")

    app = web.Application()
    app.router.add_get("/live", health)
    app.router.add_get("/ready", health)
    app.router.add_get("/metrics", make_aiohttp_handler())
    app.router.add_post(DEMAND_ROUTE, demand.handle)
    return app


def _tls(folder: Path | None) -> ssl.SSLContext:
    if folder is None:
        raise StartupError("sidecar injection needs a certificate; pass --tls-dir")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    except OSError as error:
        raise StartupError(f"cannot load tls.crt and tls.key from {folder}: {error}") from error
    return context


async def _runner(app: web.Application, stack: AsyncExitStack) -> web.AppRunner:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    return runner


async def _until_one_ends(tasks: list[asyncio.Task[Any]]) -> None:
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.wait(pending)
    await asyncio.gather(*done)


async def run(options: Options, settings: Settings) -> None:
    login = await log_in()
    namespaces = options.namespaces or [login.namespace]
    async with AsyncExitStack() as stack:
        api, cache, demand = Api(login), Cache(), Demand()
        stack.push_async_callback(api.close)
        connector = aiohttp.TCPConnector(limit=0)
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))

        resync = Resync(api, cache, namespaces)
        await resync.list_all()
        queue = Controller(settings, api, cache, session, demand).queue
        stack.callback(queue.close)

        if settings.sidecar:
            runner = await _runner(webhook.application(settings, settings.sidecar), stack)
            tls = _tls(options.tls_dir)
            await web.TCPSite(runner, options.host, options.webhook_port, ssl_context=tls).start()
        reports = DemandEndpoint(api, cache, demand, partial(queue.wake, urgent=True))
        app = _application(resync, reports)
        await listen(await _runner(app, stack), options.host, options.port)
        log.info("watching pools", extra=fields(namespaces=[name or "*" for name in namespaces]))

        jobs = [resync.run()]
        if settings.auth:
            jobs.append(KeySync(api, cache, settings.auth, login.namespace).run())
        if settings.sidecar:
            jobs.append(SidecarAccess(api, settings.sidecar, namespaces).run())
        watching = await watches.start(login, namespaces, cache, resync)
        await _until_one_ends([*watching, *map(asyncio.create_task, jobs)])
