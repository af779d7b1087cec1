"""Callers that hold a connection and do next to nothing."""

import asyncio
import sys
from contextlib import suppress

import pytest
from aiohttp import web

from inferpool import slow_callers
from tests.router.harness import CHAT, until

HEAD = f"POST {CHAT} HTTP/1.1\r\nhost: r\r\ncontent-length: %d\r\n\r\n".encode()


@pytest.fixture
async def hasty(rig, worker, monkeypatch):
    monkeypatch.setattr(slow_callers, "SEND_SECONDS", 0.3)
    monkeypatch.setattr(slow_callers, "READ_SECONDS", 0.3)
    return await rig.static(worker)


@pytest.mark.parametrize("sent", [b"", HEAD[:30]])
async def test_a_request_that_never_begins_loses_its_connection(hasty, sent):
    with suppress(ConnectionResetError):
        assert await hasty.raw(sent) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who spoke last")
async def test_a_kept_connection_may_idle_but_not_stop_in_a_head(hasty):
    async def ask(reader, writer):
        writer.write(b"GET /live HTTP/1.1\r\nhost: r\r\n\r\n")
        assert b" 200 " in await reader.readuntil(b"}")

    idle, stalled = [await asyncio.open_connection("127.0.0.1", hasty.port) for _ in range(2)]
    await ask(*idle)
    await ask(*stalled)
    await asyncio.sleep(0.05)  # the kernel's clock is coarse
    stalled[1].write(HEAD[:30])
    with suppress(ConnectionResetError):
        assert await asyncio.wait_for(stalled[0].read(), 10) == b""
    await ask(*idle)
    for _, writer in (idle, stalled):
        writer.close()


async def test_a_trickle_cannot_hold_the_memory_that_it_declared(hasty):
    reader, writer = await asyncio.open_connection("127.0.0.1", hasty.port)
    writer.write(HEAD % (20 << 20))
    status = asyncio.create_task(reader.readline())
    for _ in range(1000):
        writer.write(b" " * 10)
        if (await asyncio.wait([status], timeout=0.01))[0]:
            break
    assert b" 408 " in status.result()
    assert await hasty.metric("body_bytes") == 0
    writer.close()


async def test_a_caller_that_stops_reading_frees_its_worker(hasty, worker):
    async def endless(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionError):
            for _ in range(10_000):
                await response.write(b"data: %b\n\n" % (b"x" * 60_000))
        return response

    worker.handler = endless
    _, writer = await asyncio.open_connection("127.0.0.1", hasty.port)
    writer.write(HEAD % 2 + b"{}")
    await until(lambda: worker.seen)
    await until(lambda: not worker.running)
    assert await hasty.workers("state") == ["ready"]
    await hasty.expect("in_flight", [0])
    writer.close()
