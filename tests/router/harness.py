"""Scripted workers and a router, all on real sockets in the test's own event loop."""

import asyncio
import inspect
import json
import time
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import aiohttp
import typer
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from inferpool.cli.router import router as router_command
from inferpool_router.discovery.base import Discovery
from inferpool_router.fleet.pool import Endpoint, Pool
from tests.support import free_port

CHAT = "/v1/chat/completions"
TEXT = ("chat", "streaming")
VISION = (*TEXT, "image_input")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)

_app = typer.Typer()
_app.command()(router_command)
_command = typer.main.get_command(_app)


def settings_from(*flags):
    """What the real command line makes of the flags."""
    with patch("inferpool_router.main.run") as run, patch("inferpool.logs.configure"):
        _command(["--port", str(free_port()), *map(str, flags)], standalone_mode=False)
    return run.call_args.args[0]


def chat(content="hi", model="m", **more):
    return {"model": model, "messages": [{"role": "user", "content": content}], **more}


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def pool(name, *, status=None, namespace="ns", created="2026-01-01T00:00:00Z", **spec):
    metadata = {"name": name, "namespace": namespace, "creationTimestamp": created}
    spec = {"model": "hf://owner/repo", "servedNames": ["m"], **spec}
    return {"metadata": metadata, "spec": spec, "status": status}


async def until(check, seconds=10):
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        await asyncio.sleep(0.01)


def answering(status, body=b"{}", **headers):
    async def handler(request):
        return web.Response(status=status, body=body, headers=headers)

    return handler


def sending(*pieces, close=True):
    """Writes raw bytes, with a pause between the pieces."""

    async def handler(request):
        for piece in pieces:
            request.transport.write(piece)
            await asyncio.sleep(0.01)
        if close:
            request.transport.close()
        await asyncio.Future()

    return handler


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes
    peer: tuple


class FakeWorker:
    def __init__(self, capabilities=TEXT, models=("m",), host="127.0.0.1", tls=None, **offer):
        listed = [{"id": model, "capabilities": capabilities} for model in models]
        self.pages = {"/health": {}, "/v1/capabilities": {"models": listed, **offer}}
        self.healthy = True
        self.frozen = False  # it accepts requests, and answers none
        self.handler = answering(200)
        self.seen = []
        self.running = 0
        self._gate = None
        self._host, self._tls, self.port = host, tls, free_port()
        self.url = f"http{'s' if tls else ''}://{host}:{self.port}"

    def hold(self):
        """Requests now wait, each until `let_go`."""
        self._gate = asyncio.Semaphore(0)

    def let_go(self, count=10_000):
        for _ in range(count):
            self._gate.release()

    async def start(self):
        self._server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False)
        self._listener = await asyncio.get_running_loop().create_server(
            self._server, self._host, self.port, ssl=self._tls
        )
        return self

    def kill(self):
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _handle(self, request):
        if self.frozen:
            await asyncio.Future()
        if request.method == "GET" and "x-request-id" not in request.headers:
            page = self.pages.get(request.path)
            return web.json_response(
                page, status=(404 if page is None else 200) if self.healthy else 503
            )
        body, peer = await request.content.read(), request.transport.get_extra_info("peername")
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body, peer))
        self.running += 1
        try:
            if self._gate:
                await self._gate.acquire()
            return await self.handler(request)
        finally:
            self.running -= 1


class ScriptedDiscovery(Discovery):
    """The test plays the part of Kubernetes."""

    async def run(self):
        pass

    def why_not_ready(self):
        return None

    def set(self, *staffed):
        pools = [Pool.of(resource) for resource, _ in staffed]
        endpoints = [
            Endpoint(worker.url, worker.url, each.key)
            for each, (_, workers) in zip(pools, staffed, strict=True)
            for worker in workers
        ]
        self.fleet.update(pools, endpoints)


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.status, self.json["error"]["code"]

    @property
    def message(self):
        return self.json["error"]["message"]

    @property
    def pool(self):
        assert self.status == 200, self.body
        return self.headers["x-inferpool-pool"]

    @property
    def worker(self):
        assert self.status == 200, self.body
        return self.headers["x-inferpool-worker"]


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.session = aiohttp.ClientSession(
            self.url,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=30),
            auto_decompress=False,
        )

    async def request(self, method, path, **options):
        async with self.session.request(method, path, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def get(self, path):
        return await self.request("GET", path)

    async def post(self, body=None, path=CHAT, **options):
        body = chat() if body is None else body
        key = "json" if isinstance(body, dict) else "data"
        return await self.request("POST", path, **{key: body}, **options)

    def begin(self, *arguments, **options):
        return asyncio.create_task(self.post(*arguments, **options))

    async def spread(self, bodies, by="worker"):
        return Counter([getattr(await self.post(body), by) for body in bodies])

    async def raw(self, data):
        """Everything that the router sends until it closes the connection."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            writer.write(data)
            return await asyncio.wait_for(reader.read(), 10)
        finally:
            writer.close()

    async def workers(self, field):
        return [worker[field] for worker in (await self.get("/workers")).json["workers"]]

    async def expect(self, field, values, seconds=10):
        async def matches():
            return sorted(await self.workers(field)) == sorted(values)

        await until(matches, seconds)

    async def expect_queued(self, count):
        async def matches():
            return (await self.get("/workers")).json["queued"] == count

        await until(matches)

    async def expect_status(self, path, status, seconds=10):
        async def matches():
            return (await self.get(path)).status == status

        await until(matches, seconds)

    async def samples(self):
        families = text_string_to_metric_families((await self.get("/metrics")).body.decode())
        return [sample for family in families for sample in family.samples]

    async def metric(self, name, **labels):
        return sum(
            sample.value
            for sample in await self.samples()
            if sample.name == "inferpool_router_" + name and labels.items() <= sample.labels.items()
        )
