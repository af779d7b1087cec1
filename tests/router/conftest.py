import asyncio
import logging

import pytest
import uvloop

from inferpool_router.fleet.fleet import Fleet
from inferpool_router.main import find_discovery, serving
from tests.router.harness import Client, FakeWorker, ScriptedDiscovery, settings_from


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


class Rig:
    """Starts workers and routers, which all end with the test."""

    def __init__(self):
        self._workers, self._clients, self._routers = [], [], []
        self._over = asyncio.Event()

    async def worker(self, *arguments, **options):
        self._workers.append(await FakeWorker(*arguments, **options).start())
        return self._workers[-1]

    async def workers(self, count, *arguments, **options):
        return [await self.worker(*arguments, **options) for _ in range(count)]

    async def static(self, *workers, flags=(), wait=True):
        settings = settings_from(*(f"--worker={worker.url}" for worker in workers), *flags)
        router = await self.router(settings, await find_discovery(settings))
        if wait:
            await router.expect_status("/ready", 200)
        return router

    async def pools(self, *staffed, flags=()):
        """Each argument is a pool and its workers. `router.set` changes them."""
        discovery = ScriptedDiscovery(Fleet())
        router = await self.router(settings_from(*flags), discovery)
        router.set = discovery.set
        router.set(*staffed)
        await router.expect("state", ["ready" for _, workers in staffed for _ in workers])
        return router

    async def router(self, settings, discovery):
        listening = asyncio.Event()

        async def serve():
            async with serving(settings, discovery):
                listening.set()
                await self._over.wait()

        self._routers.append(asyncio.create_task(serve()))
        await asyncio.wait_for(listening.wait(), 10)
        return self.client(settings.port)

    def client(self, port):
        self._clients.append(Client(port))
        return self._clients[-1]

    async def close(self):
        for client in self._clients:
            await client.session.close()
        self._over.set()
        await asyncio.gather(*self._routers)
        for worker in self._workers:
            worker.kill()


@pytest.fixture
async def rig(caplog):
    rig = Rig()
    yield rig
    await rig.close()
    crashes = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert not crashes


@pytest.fixture
async def worker(rig):
    return await rig.worker()


@pytest.fixture
async def router(rig, worker):
    return await rig.static(worker)
