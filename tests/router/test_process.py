"""The router as an operator runs it: start-up, metrics, logs and SIGTERM."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from inferpool_router.server.activity import QUIET_SECONDS
from tests.router.harness import CHAT, SSE_HEAD, chat, chunk, sending, until
from tests.support import INFERPOOL, free_port, serving


@pytest.fixture
def start(rig, worker):
    async def start(*flags):
        port = free_port()
        process = serving("router", "--worker", worker.url, *flags, port=port)
        return await asyncio.to_thread(stack.enter_context, process), rig.client(port)

    with ExitStack() as stack:
        yield start


async def test_sigterm_lets_requests_finish_and_logs_hold_no_secret(start, worker):
    server, router = await start("--access-log")
    worker.hold()
    call = router.begin(chat("hush", request_id="r1"), headers={"Authorization": "Bearer hush"})
    await until(lambda: worker.running)
    server.process.terminate()
    await router.expect_status("/ready", 503)
    assert (await router.get("/live")).status == 200
    worker.let_go()
    assert (await call).status == 200
    assert await asyncio.to_thread(server.process.wait, 10) == 0
    (line,) = [line for line in map(json.loads, server.log.splitlines()) if "request_id" in line]
    assert (line["request_id"], line["model"], line["status"]) == ("r1", "m", 200)
    assert "hush" not in server.log


async def test_a_lingering_router_answers_and_ends_each_kept_connection(start):
    server, router = await start("--linger-seconds", 60)
    assert "Connection" not in (await router.post()).headers
    server.process.terminate()
    await router.expect_status("/ready", 503)
    await asyncio.sleep(2 * QUIET_SECONDS)
    reply = await router.post()
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
    server.process.kill()


async def test_a_stream_that_outlasts_the_drain_ends_with_an_error(start, worker):
    server, router = await start("--drain-seconds", 0.1)
    worker.handler = sending(SSE_HEAD + chunk(b"data: 1\n\n"), close=False)
    async with router.session.post(CHAT, json=chat(stream=True)) as response:
        server.process.terminate()
        assert b"shutting down" in await response.read()
    assert await asyncio.to_thread(server.process.wait, 10) == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--worker", "localhost:8000"], "is not a URL"),
        (["--worker", "http://127.0.0.1:1", "--policy", "best"], "round_robin"),
    ],
)
def test_a_wrong_flag_gets_one_clear_line(flags, cause):
    result = subprocess.run([*INFERPOOL, "router", *flags], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_the_router_loads_no_heavy_library():
    code = "import sys, inferpool.cli, inferpool_router.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"kopf", "kubernetes", "numpy", "onnxruntime", "pydantic"} & set(loaded)


async def test_the_admin_port_serves_no_api(rig, worker):
    port = free_port()
    await rig.static(worker, flags=["--admin-port", port])
    admin = rig.client(port)
    for path, status in {"/live": 200, "/health": 200, "/metrics": 200, "/workers": 404}.items():
        assert (await admin.get(path)).status == status
    assert (await admin.post()).status == 404


async def test_metrics_count_by_model_pool_and_worker(router, worker):
    pool = (await router.post()).pool
    labels = {"model": "m", "pool": pool}
    assert await router.metric("requests_total", **labels, worker=worker.url, status="200") == 1
    assert await router.metric("time_to_first_byte_seconds_count", **labels) == 1
    worker.hold()
    call = router.begin()
    await until(lambda: router.metric("in_flight_requests", pool=pool, worker=worker.url))
    call.cancel()
    await until(lambda: router.metric("requests_total", status="499"))


async def test_callers_cannot_add_a_series(router):
    async def series_after(word):
        await router.post(chat(model=word))
        await router.post(path="/" + word)
        await router.post(headers={"x-route-capabilities": word, "x-request-id": word})
        return len(await router.samples())

    assert await series_after("one") == await series_after("two")
