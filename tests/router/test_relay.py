"""Replies, retries and connections."""

import asyncio
import gzip
import json
import os
import ssl
import subprocess

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web

from inferpool_router.upstream import origin
from tests.router.harness import CHAT, SSE_HEAD, answering, chat, chunk, pool, sending, until

OK = b"HTTP/1.1 200 OK\r\n"
EVENT = b'data: {"choices":[],"type":"ping"}\n\n'
POST = b'POST /generate HTTP/1.%d\r\nhost: x\r\n%bcontent-length: 13\r\n\r\n{"model":"m"}'
IN_TURN = ["--policy", "round_robin"]


@pytest.mark.parametrize(
    "pieces",
    [
        [OK + b"content-length: 5\r\n\r\nhello"],
        [OK[:7], OK[7:] + b"Content-Le", b"ngth: 5\r\n\r\n", b"hel", b"lo"],
        [
            OK + b"transfer-encoding: chunked\r\n\r\n2;x=y\r\nhe",
            b"\r\n3\r\nllo\r\n0\r\nt: 1\r\n\r\n",
        ],
        [b"HTTP/1.0 200 OK\r\n\r\nhel", b"lo"],
        [b"HTTP/1.1 100 Continue\r\n\r\n", OK + b"content-length: 5\r\n\r\nhello"],
        [OK + b"content-length: 5\r\n\r\nhello" + OK + b"content-length: 1\r\n\r\nx"],
    ],
    ids=["length", "split", "chunked", "until-close", "interim", "surplus"],
)
async def test_every_framing_of_a_reply(router, worker, pieces):
    worker.handler = sending(*pieces)
    reply = await router.post()
    assert (reply.status, reply.body) == (200, b"hello")


@pytest.mark.parametrize("status", [204, 400, 401, 404, 500])
async def test_other_statuses_are_the_callers_answer(rig, status):
    workers = await rig.workers(2)
    for worker in workers:
        worker.handler = answering(status, b"" if status == 204 else b"why")
    reply = await (await rig.static(*workers)).post()
    assert (reply.status, reply.headers["x-inferpool-attempts"]) == (status, "1")
    assert reply.body == (b"" if status == 204 else b"why")


async def test_a_429_about_the_caller_is_passed_on(router, worker):
    body = b'{"error": {"code": "rate_limit_exceeded"}}'
    head = b"HTTP/1.1 429 x\r\nretry-after: 7\r\ncontent-length: %d\r\n\r\n" % len(body)
    worker.handler = sending(head, body)
    reply = await router.post()
    assert (reply.status, reply.body, reply.headers["Retry-After"]) == (429, body, "7")


async def test_type_and_encoding_are_kept_even_for_a_stream(router, worker):
    sound = gzip.compress(b"RIFF\n\nWAVE")
    headers = {"Content-Type": "audio/wav", "Content-Encoding": "gzip", "Keep-Alive": "timeout=5"}
    worker.handler = answering(200, sound, **headers)
    reply = await router.post(chat(stream=True))
    assert reply.body == sound
    assert [reply.headers.get(name) for name in headers] == ["audio/wav", "gzip", None]


async def test_old_and_pipelining_callers(router, worker):
    assert (await router.raw(POST % (1, b"") + POST % (1, b"connection: close\r\n"))).count(OK) == 2
    worker.handler = sending(SSE_HEAD + chunk(EVENT), chunk(EVENT) + chunk(b""))
    assert (await router.raw(POST % (0, b""))).endswith(b"\r\n\r\n" + EVENT * 2)


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
async def test_events_are_passed_on_whole_and_at_once(router, worker, end):
    worker.handler = sending(SSE_HEAD, chunk(b"data: 1"), chunk(end + b"data: ha"), close=False)
    async with router.session.post(CHAT, json=chat(stream=True)) as response:
        assert await response.content.readany() == b"data: 1" + end


@pytest.mark.parametrize("stream", [False, True])
async def test_a_caller_that_leaves_ends_the_work(router, worker, stream):
    worker.handler = sending(*[SSE_HEAD + chunk(EVENT)] * stream, close=False)
    call = router.begin(chat(stream=stream))
    await until(lambda: worker.running)
    call.cancel()
    await until(lambda: not worker.running)
    await router.expect("in_flight", [0])
    assert await router.workers("state") == ["ready"]


@pytest.mark.parametrize(
    "failure",
    [
        answering(502),
        answering(503),
        sending(),
        sending(b"this is not HTTP\r\n\r\n"),
        sending(OK + b"content-length: 9\r\n\r\nhalf"),
        sending(SSE_HEAD + chunk(b"data: half")),
    ],
    ids=["502", "503", "closed", "garbage", "half-a-body", "half-an-event"],
)
async def test_a_failure_before_the_first_byte_is_retried_elsewhere(rig, failure):
    bad, good = await rig.workers(2)
    bad.handler = failure
    router = await rig.static(bad, good, flags=IN_TURN)
    replies = [await router.post() for _ in range(2)]
    assert {(reply.worker, reply.body) for reply in replies} == {(good.url, b"{}")}
    assert "2" in [reply.headers["x-inferpool-attempts"] for reply in replies]
    assert await router.metric("retries_total", worker=bad.url) >= 1


async def test_a_dead_worker_is_set_aside_until_it_recovers(rig):
    flaky, steady = await rig.workers(2)
    router = await rig.static(flaky, steady, flags=IN_TURN)
    flaky.kill()
    assert await router.spread([chat()] * 6) == {steady.url: 6}
    await router.expect("state", ["ready", "set_aside"])
    await flaky.start()
    await router.expect("state", ["ready", "ready"])
    assert await router.spread([chat()] * 6) == {steady.url: 3, flaky.url: 3}


async def test_a_request_that_kills_workers_has_a_budget(rig):
    workers = await rig.workers(5)
    for worker in workers:

        async def die(request, worker=worker):
            worker.kill()
            await asyncio.Future()

        worker.handler = die
    reply = await (await rig.static(*workers)).post()
    assert reply.error == (502, "worker_failed")
    assert sum(len(worker.seen) for worker in workers) == 2


async def test_a_request_outlives_the_only_worker_of_its_pool(rig):
    old, new = await rig.workers(2)
    router = await rig.pools((pool("p"), [old]))
    old.hold()
    call = router.begin()
    await until(lambda: old.running)
    old.kill()
    await router.expect_queued(1)
    router.set((pool("p"), [new]))
    assert (await call).worker == new.url


@pytest.mark.parametrize(
    "start",
    [
        SSE_HEAD + chunk(EVENT + b"data: ha"),
        OK + b"content-type: text/event-stream\r\n\r\n" + EVENT,
    ],
    ids=["chunked", "until-close"],
)
async def test_a_broken_stream_ends_with_an_error_event(router, worker, start):
    worker.handler = sending(start)
    first, last, rest = (await router.post(chat(stream=True))).body.split(b"\n\n")
    assert (first + b"\n\n", rest) == (EVENT, b"")
    assert json.loads(last.removeprefix(b"data: "))["error"]["code"] == "worker_failed"
    assert await router.metric("broken_replies_total") == 1


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
async def test_the_official_sdks_raise_on_a_broken_stream(router, worker, dialect):
    worker.handler = sending(SSE_HEAD + chunk(b": ping\n\n"))
    async with (
        openai.AsyncOpenAI(base_url=router.url + "/v1", api_key="k") as client,
        anthropic.AsyncAnthropic(base_url=router.url, api_key="k") as claude,
    ):
        stream = await {
            "chat": lambda: client.chat.completions.create(**chat(stream=True)),
            "responses": lambda: client.responses.create(model="m", input="hi", stream=True),
            "messages": lambda: claude.messages.create(**chat(stream=True, max_tokens=1)),
        }[dialect]()
        with pytest.raises((openai.APIError, anthropic.APIError), match="failed in mid-stream"):
            await anext(aiter(stream))


async def test_a_broken_download_never_looks_complete(router, worker):
    worker.handler = sending(OK + b"transfer-encoding: chunked\r\n\r\n" + chunk(b"RIFF"))
    with pytest.raises(aiohttp.ClientPayloadError):
        await router.post()


async def test_connections_are_reused_and_a_stale_one_costs_no_attempt(router, worker):
    await router.post()

    async def close_the_old_connection(request):
        stale = worker.seen[-1].peer == worker.seen[0].peer
        return await (sending() if stale else answering(200))(request)

    worker.handler = close_the_old_connection
    reply = await router.post()
    assert (reply.status, reply.headers["x-inferpool-attempts"]) == (200, "1")
    assert [seen.peer == worker.seen[0].peer for seen in worker.seen] == [True, True, False]
    assert await router.workers("state") == ["ready"]


async def test_a_slow_caller_slows_its_worker_down(router, worker):
    block, blocks, written = os.urandom(1 << 20), 100, []

    async def flood(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for number in range(blocks):
            await response.write(block)
            written.append(number)
        return response

    async def stalled():
        before = len(written)
        await asyncio.sleep(0.1)
        return len(written) == before

    worker.handler = flood
    async with router.session.post(CHAT, json=chat()) as response:
        await until(stalled)
        assert len(written) < blocks // 2
        assert await response.read() == block * blocks
    worker.handler = answering(200)
    assert (await router.post()).status == 200


async def test_a_worker_may_answer_before_it_has_read_the_body(router, worker):
    async def refuse_unread(request):
        return web.Response(status=413)

    worker._server.request_handler = refuse_unread
    for connection in worker._server.connections:
        connection.force_close()
    await asyncio.sleep(0.02)
    for _ in range(2):
        assert (await router.post(chat("A" * 900_000))).status == 413


async def test_https_workers_are_verified(rig, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=worker"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *files], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    worker = await rig.worker(tls=tls)
    router = await rig.static(worker)
    assert "certificate verify failed" in (await router.workers("problem"))[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    origin._tls.cache_clear()
    await router.expect("state", ["ready"])
    body = chat("a b" * 300_000)
    assert (await router.post(body)).status == 200
    assert json.loads(worker.seen[0].body) == body
    origin._tls.cache_clear()
