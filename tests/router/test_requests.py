"""Routes, routing headers, request ids and bodies, as a caller meets them."""

import asyncio
import base64
import gc
import gzip
import io
import json
import os
import tracemalloc
import uuid
import zlib

import aiohttp
import pytest

from inferpool.capabilities import BUILT_IN
from tests.router.harness import CHAT, IMAGE, TEXT, chat, pool, until

MIB = 1 << 20
spellings = pytest.mark.parametrize("prefix", ["x-route-", "X-SGLang-Omni-Route-"])


async def test_each_route_requires_its_capability(router):
    table = {
        "chat": "/v1/chat/completions /v1/completions /v1/messages /v1/responses /v1/generate /generate",  # noqa: E501
        "speech": "/v1/audio/speech",
        "audio_input": "/v1/audio/transcriptions /v1/audio/translations",
        "embedding": "/v1/embeddings",
        "rerank": "/v1/rerank",
        "": "/tokenize /detokenize /v1/sessions",
    }
    for word, paths in table.items():
        for path in paths.split():
            assert (await router.post({}, "/explain" + path)).json["capabilities"] == word.split()


async def test_no_other_route_reaches_a_worker(router, worker):
    for path in ("/flush_cache", "/v1/sessions/..%2F..%2Fsleep", CHAT + "/x", "/explain/sleep"):
        assert (await router.post(path=path)).error == (404, "not_found")
    assert (await router.get(CHAT)).error == (405, "method_not_allowed")
    assert "/v1" in (await router.post(path="/chat/completions")).message
    assert not worker.seen


async def test_an_extra_route_goes_only_to_the_pool_that_names_it(rig):
    plain, special = await rig.workers(2)
    router = await rig.pools((pool("a"), [plain]), (pool("b", extraRoutes=["/score"]), [special]))
    assert (await router.post(path="/score")).pool == "b"
    assert (await router.post(b"\xff not JSON", "/score")).pool == "b"
    assert (await router.get("/score?x=1")).pool == "b"
    assert (await router.post(chat(model="other"), "/score")).status == 404


@spellings
@pytest.mark.parametrize(
    ("name", "value", "body"),
    [
        ("model", "", chat()),
        ("model", "other", chat()),
        ("stream", "yes", chat()),
        ("stream", "true", chat()),
        ("stream", "false", chat(stream=True)),
        ("capabilities", " , ", chat()),
        ("capabilities", "chat,telepathy", chat()),
        ("capabilities", "image_input", chat()),
    ],
)
async def test_a_bad_routing_header_is_named(router, prefix, name, value, body):
    reply = await router.post(body, headers={prefix + name: value})
    assert reply.status == 400
    assert (prefix + name).lower() in reply.message


@spellings
async def test_routing_headers_add_to_the_body_and_are_not_forwarded(rig, prefix):
    short, long = await rig.worker(), await rig.worker((*TEXT, "long_context"))
    router = await rig.static(short, long, await rig.worker(models=["other"]))
    values = {"model": " m ", "stream": " TRUE", "capabilities": "streaming, ,long_context"}
    headers = {prefix + name: value for name, value in values.items()}
    assert (await router.post({"stream": True}, headers=headers)).worker == long.url
    assert json.loads(long.seen[0].body) == {"stream": True, "model": "m"}
    assert not [name for name in long.seen[0].headers if "route" in name.lower()]


async def test_the_two_spellings_must_agree(router):
    headers = {"x-route-model": "m", "x-sglang-omni-route-model": "other"}
    assert (await router.post({}, headers=headers)).error == (400, "invalid_header")


async def test_above_one_mib_a_header_may_claim_what_the_body_does_not_show(router):
    headers = {"x-route-capabilities": "image_input"}
    reply = await router.post(
        io.BytesIO(json.dumps(chat("a " * MIB)).encode()), "/explain" + CHAT, headers=headers
    )
    assert reply.json["capabilities"] == ["chat", "image_input"]


async def test_the_first_request_id_that_is_not_empty_goes_there_and_back(router, worker):
    headers = {"x-sglang-omni-request-id": "a", "x-request-id": "b", "x-correlation-id": "c"}
    for expected, name in zip("abcd", [*headers, "x-request-id"], strict=True):
        reply = await router.post(chat(request_id="d"), headers=headers)
        assert reply.headers.getall("x-request-id") == [expected]
        assert worker.seen[-1].headers.getall("x-request-id") == [expected]
        headers[name] = ""
    made = {(await router.post(chat(request_id=7))).headers["x-request-id"] for _ in range(3)}
    assert [uuid.UUID(each).version for each in made] == [4, 4, 4]


async def test_errors_carry_the_request_id(router):
    assert (await router.post(chat(model="x", request_id="r"))).headers["x-request-id"] == "r"
    assert (await router.post(b"{", headers={"x-request-id": "r"})).headers["x-request-id"] == "r"


async def test_a_request_id_cannot_add_a_header(router, worker):
    reply = await router.post(chat(request_id="a\r\nx-forged: 1"))
    assert reply.status == 200
    assert "x-forged" not in {**reply.headers, **worker.seen[0].headers}


async def test_the_worker_gets_the_same_bytes_query_and_headers(router, worker):
    body = b'{ "tools":[{"z":1.0,"a":1e2,"s":"\\u00e9"}],\r\n"model":"x", "model":"m" }'
    kept = {"Authorization": "Bearer k", "traceparent": "00-a-b-01", "tracestate": "a=b"}
    dropped = {"Connection": "x-hop", "x-hop": "1", "TE": "trailers", "x-inferpool-load": "9"}
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for _ in range(2):
        await router.post(body, CHAT + "?a=%20b&c", headers={**kept, **dropped, **form})
        seen = worker.seen.pop()
        assert (seen.body, seen.target) == (body, CHAT + "?a=%20b&c")
        assert all(seen.headers[name] == value for name, value in {**kept, **form}.items())
        assert not any(name in seen.headers for name in dropped)


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (b"{ }\n", b'{ "model":"m"}\n'),
        (b'{"a":{}}', b'{"a":{},"model":"m"}'),
        (b'{"model":null}', b'{"model":null,"model":"m"}'),
        (b'{"model":7}', b'{"model":7}'),
    ],
)
async def test_a_missing_model_is_the_only_edit(router, worker, sent, received):
    await router.post(sent)
    assert worker.seen[0].body == received


@pytest.mark.parametrize("model", ["m", None])
async def test_twenty_megabytes_of_media_reach_the_pool_that_can_see(rig, model):
    text, vision = await rig.worker(), await rig.worker((*TEXT, "image_input"))
    router = await rig.static(text, vision)
    image = {"image_url": {"url": base64.b64encode(os.urandom(15 * MIB)).decode()}, "type": "image"}
    body = json.dumps(chat([image], model)).encode()
    assert (await router.post(io.BytesIO(body))).worker == vision.url
    assert vision.seen[0].body == (body if model else body[:-1] + b',"model":"m"}')
    assert await router.metric("body_bytes") == 0


async def test_a_form_is_routed_by_a_field_behind_its_file(rig):
    workers = [await rig.worker(sorted(BUILT_IN), [name]) for name in ("a", "b")]
    router = await rig.static(*workers)
    form, sound = aiohttp.FormData(), os.urandom(500_000)
    form.add_field("file", sound, filename="a.wav")
    form.add_field("model", "b")
    assert (await router.post(form, "/v1/audio/transcriptions")).worker == workers[1].url
    assert sound in workers[1].seen[0].body


async def test_chunked_bodies_and_expect_continue(router, worker):
    async def halves():
        yield b'{"model"'
        yield b':"m"}'

    assert (await router.post(halves(), expect100=True)).status == 200
    assert worker.seen[0].body == b'{"model":"m"}'


async def test_an_offer_to_upgrade_is_passed_over(router, worker):
    """Java's HTTP client makes one by default."""
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    body = chat("a b" * 100_000)
    for _ in range(2):
        assert (await router.post(body, headers=headers)).status == 200
        assert json.loads(worker.seen[-1].body) == body
    assert not any(name in worker.seen[0].headers for name in headers)


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_a_compressed_body_is_read_and_passed_on_compressed(router, worker, name, pack):
    body, headers = pack(json.dumps(chat()).encode()), {"Content-Encoding": name}
    await router.post(body, headers=headers)
    assert (worker.seen[0].body, worker.seen[0].headers["Content-Encoding"]) == (body, name)
    with_image = pack(json.dumps(chat([IMAGE])).encode())
    assert (await router.post(with_image, headers=headers)).error == (400, "capability_not_offered")
    assert (await router.post(body[:-5], headers=headers)).error == (400, "invalid_encoding")
    assert (await router.post(body, headers={"Content-Encoding": "br"})).status == 415


async def test_the_size_limit_holds_for_every_framing(rig, worker):
    router = await rig.static(worker, flags=["--max-body-mib", 1])
    body = json.dumps(chat("a" * MIB)).encode()

    async def chunked():
        yield body

    replies = [
        await router.post(io.BytesIO(body)),
        await router.post(chunked()),
        await router.post(gzip.compress(body), headers={"Content-Encoding": "gzip"}),
    ]
    assert {reply.error for reply in replies} == {(413, "payload_too_large")}
    assert await router.metric("body_bytes") == 0


async def test_a_refused_body_is_freed_without_the_garbage_collector(rig, worker):
    router = await rig.static(worker, flags=["--max-body-mib", 8])
    expanding, headers = gzip.compress(b" " * (9 * MIB)), {"Content-Encoding": "gzip"}
    gc.disable()
    tracemalloc.start()
    try:
        assert (await router.post(expanding, headers=headers)).status == 413
        assert tracemalloc.get_traced_memory()[0] < 2 * MIB
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_uploads_wait_for_memory_and_small_requests_pass_them(rig, worker):
    router = await rig.static(worker, flags=["--body-memory-mib", 8])
    worker.hold()
    body = json.dumps(chat("A" * 3 * MIB)).encode()
    calls = [router.begin(io.BytesIO(body)) for _ in range(5)]
    await until(lambda: worker.running == 2)
    calls.append(router.begin())
    await until(lambda: worker.running == 3)
    assert len(worker.seen[-1].body) < 100
    assert await router.metric("body_bytes") < 8 * MIB
    worker.let_go()
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}
    assert await router.metric("body_bytes") == 0


async def test_an_upload_of_unknown_length_gets_429_when_memory_runs_out(rig, worker):
    router = await rig.static(worker, flags=["--body-memory-mib", 4])
    worker.hold()
    body = json.dumps(chat("A" * 2 * MIB)).encode()
    first = router.begin(io.BytesIO(body))
    await until(lambda: worker.running)

    async def chunked():
        yield body

    reply = await router.post(chunked())
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    worker.let_go()
    assert (await first).status == 200


async def test_an_abandoned_upload_gives_its_memory_back(router):
    _, writer = await asyncio.open_connection("127.0.0.1", router.port)
    writer.write(b"POST /generate HTTP/1.1\r\nhost: x\r\ncontent-length: 999999\r\n\r\n{")
    await until(lambda: router.metric("body_bytes"))
    writer.close()

    async def freed():
        return not await router.metric("body_bytes")

    await until(freed)


async def test_malformed_http_is_refused_and_its_text_is_not_logged(router, caplog):
    request = b"POST /generate HTTP/1.1\r\nhost: x\r\nAuthorization : Bearer hush\r\n\r\n"
    assert b" 400 " in await router.raw(request)
    assert "hush" not in caplog.text


async def test_anthropic_callers_get_their_own_envelope(router):
    reply = await router.post(chat(model="x"), "/v1/messages")
    assert (reply.json["type"], reply.json["error"]["type"]) == ("error", "not_found_error")
