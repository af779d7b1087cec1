"""Starts a worker for each replica and a router in front of them, and stops them together."""

import asyncio
import contextlib
import json
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from inferpool.capabilities import Offer
from inferpool.claims import Claim, name_conflicts
from inferpool.errors import StartupError
from inferpool.local.banner import banner
from inferpool.local.child import Child
from inferpool.local.pool_files import LocalPool
from inferpool.pool import PoolSpec
from inferpool.serving import stop_signal
from inferpool.worker_command import worker_arguments

_LOOPBACK = "127.0.0.1"


def _replicas(spec: PoolSpec) -> int:
    """Nothing scales here: an autoscaled pool runs its minimum, and at least one worker."""
    return max(spec.autoscaling.min_replicas, 1) if spec.autoscaling else spec.replicas


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Supervisor:
    def __init__(
        self, pools: list[LocalPool], host: str, port: int, shared: list[str], keys: Path | None
    ) -> None:
        """`shared` are flags for every child."""
        self._needs_key = keys is not None
        shared = [*shared, f"--keys={keys}"] if keys else shared
        self._router_flags = [f"--host={host}", f"--port={port}", *shared]
        shown = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(host, host)
        self._address = f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"
        self._workers: dict[str, Child] = {}
        self._entries: list[dict[str, Any]] = []
        ports = _free_ports(sum(_replicas(local.pool.spec) for local in pools))
        for local in pools:
            name, count, urls = local.pool.metadata.name, _replicas(local.pool.spec), []
            for replica in range(count):
                command, *flags = worker_arguments(local.pool, local.locate)
                own = [f"--host={_LOOPBACK}", f"--port={ports[-1]}"]
                urls.append(f"http://{_LOOPBACK}:{ports.pop()}")
                label = name if count == 1 else f"{name}-{replica}"
                self._workers[urls[-1]] = Child(label, [command, *shared, *flags, *own])
            pool = local.pool.model_dump(mode="json", by_alias=True, exclude={"status"})
            pool["metadata"]["namespace"] = None  # one machine is one namespace
            self._entries.append({"pool": pool, "workers": urls})

    async def run(self) -> None:
        with tempfile.TemporaryDirectory(prefix="inferpool-") as folder:
            pools_file = Path(folder, "pools.json")
            pools_file.write_text(json.dumps(self._entries))
            router = Child("router", ["router", f"--local-pools={pools_file}", *self._router_flags])
            children, stopping = [router, *self._workers.values()], stop_signal()
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stopping.set)
            started = asyncio.Event()
            tasks = [asyncio.create_task(child.supervise(started)) for child in children]
            tasks.append(asyncio.create_task(self._announce(started)))
            try:
                await _until(stopping, tasks)
                print("stopping; Ctrl-C again ends running requests", file=sys.stderr)
                stopping.clear()
                draining = asyncio.create_task(router.stop())
                draining.add_done_callback(lambda _: stopping.set())
                await stopping.wait()
            finally:
                # Once the router has drained, the workers have nothing left to finish.
                for child in children:
                    child.kill()
                await asyncio.gather(*(child.stop() for child in children))
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _announce(self, started: asyncio.Event) -> None:
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            offers = {
                url: msgspec.json.decode(
                    await _wait_for(http, f"{url}/v1/capabilities"), type=Offer
                )
                for url in self._workers
            }
            self._check_names(offers)
            await _wait_for(http, f"{self._address}/ready")
        started.set()
        print(banner(self._address, list(offers.values()), self._needs_key), flush=True)

    def _check_names(self, offers: dict[str, Offer]) -> None:
        claims = []
        for entry in self._entries:
            models = [model for url in entry["workers"] for model in offers[url].models]
            status = {"capabilities": [word for model in models for word in model.capabilities]}
            claims.append(Claim.of({**entry["pool"], "status": status}))
        for (_, pool), lost in name_conflicts(claims).items():
            raise StartupError(f"pool {pool}: {'; '.join(lost.values())}")


async def _until(event: asyncio.Event, tasks: list[asyncio.Task[None]]) -> None:
    """Wait for the event, unless one of the tasks fails first."""
    waiting: set[asyncio.Task[object]] = {asyncio.create_task(event.wait()), *tasks}
    while not event.is_set():
        done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()


async def _wait_for(http: aiohttp.ClientSession, url: str) -> bytes:
    while True:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with http.get(url) as reply:
                return await reply.read()
        await asyncio.sleep(0.1)
