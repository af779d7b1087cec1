"""Seeded fuzzing of what workers send: the caller always gets an answer, and never a wrong one."""

import asyncio
import random

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferpool_router.fleet.fleet import Fleet
from inferpool_router.relay.events import Events
from tests.router.harness import CHAT, SSE_HEAD, chat, chunk, pool
from tests.router.test_resumption import (
    DONE,
    NOTED_HEAD,
    WEIGHTS,
    WHOLE,
    batch,
    expect_nothing_kept,
)

_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nx-inferpool-load: 3\r\n"
REPLIES = {
    "sized": (_OK + b'content-length: 8\r\n\r\n{"a": 1}', b'{"a": 1}'),
    "chunked": (_OK + b"transfer-encoding: chunked\r\n\r\n" + chunk(b"{}") + chunk(b""), b"{}"),
    "events": (SSE_HEAD + chunk(WHOLE[:14]) + chunk(WHOLE[14:]) + chunk(b""), WHOLE),
    "noted": (NOTED_HEAD + b"".join(map(chunk, [*map(batch, range(3)), DONE, b""])), WHOLE),
}
_SPLINTERS = [
    *(b"\r\n", b"\n\n", b"\r\n\r\n", b"\0", b"\xff", b":", b" ", b"-1", b"9" * 30, b":\x1e"),
    *(
        b"HTTP/1.1 100 Continue\r\n\r\n",
        b"HTTP/1.1 101 X\r\nupgrade: h2c\r\nconnection: upgrade\r\n",
    ),
    *(b"content-length: 2\r\n", b"content-length:\r\n", b"transfer-encoding: gzip\r\n", b": x\r\n"),
    *(b"connection: content-type, \xff\r\n", b"x-inferpool-load: \xb2\r\n", b"204", b"429", b"999"),
]


def damaged(reply, rng):
    for _ in range(rng.randint(1, 3)):
        lines = [i + 1 for i, byte in enumerate(reply) if byte in b"\n "]
        start = rng.choice(lines) if rng.random() < 0.6 else rng.randrange(len(reply))
        splinter = rng.choice([*_SPLINTERS, rng.randbytes(2), reply[: rng.randrange(40)]])
        reply = reply[:start] + splinter + reply[start + rng.choice([0, 0, 1, 3]) :]
    return reply


@pytest.fixture
async def relayed(rig, monkeypatch):
    """What the caller gets while the worker answers so: None where the reply is cut short."""
    monkeypatch.setattr(Fleet, "set_aside", lambda *_: None)  # or each case would wait for a probe
    worker = await rig.worker(**WEIGHTS)
    router = await rig.pools((pool("p", holdSeconds=0), [worker]))

    async def relayed(reply, stream, split=0):
        async def handler(request):
            resumed = not request.headers.get("x-inferpool-resume", "0 0").startswith("0 ")
            for piece in () if resumed else (reply[:split], reply[split:]):
                request.transport.write(piece)
                await asyncio.sleep(0)
            request.transport.close()
            await asyncio.Future()

        worker.handler = handler
        try:
            return await router.post(chat(stream=stream))
        except aiohttp.ClientPayloadError:
            return None

    yield relayed
    await expect_nothing_kept(router)


@pytest.mark.parametrize("kind", REPLIES)
async def test_a_reply_cut_at_any_byte_never_looks_complete(relayed, kind):
    sent, body = REPLIES[kind]
    assert (await relayed(sent, body == WHOLE)).body == body
    for end in range(len(sent)):
        reply = await relayed(sent[:end], body == WHOLE)
        if reply and reply.status == 200:
            events, _, error = reply.body.rpartition(b'data: {"error"')
            assert error.endswith(b"}}\n\n")
            assert body.startswith(events)
            assert events.endswith(b"\n\n")
        elif reply:
            assert reply.error == (502, "worker_failed")


@pytest.mark.parametrize("kind", REPLIES)
async def test_a_damaged_reply_is_passed_on_or_reported(relayed, kind):
    (sent, body), rng, statuses = REPLIES[kind], random.Random(kind), set()
    for _ in range(250):
        reply = await relayed(damaged(sent, rng), body == WHOLE, rng.randrange(len(sent)))
        statuses.add(reply and reply.status)
    assert {200, 502} <= statuses
    assert 500 not in statuses


@given(st.lists(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"data: a"])).map(b"".join)))
def test_events_lose_nothing_and_end_at_a_blank_line(reads):
    events = Events(CHAT)
    passed = [events.whole(data) for data in reads]
    assert b"".join(passed) + events.rest() == b"".join(reads)
    assert all(data.endswith((b"\n\n", b"\n\r\n", b"\r\r")) for data in passed if data)
    assert b"\n\n" not in events.rest()
