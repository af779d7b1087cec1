"""Callers that hold a connection and do next to nothing."""

import asyncio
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
