"""Streams that outlive their worker, and workers that hang."""

import asyncio
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferpool.resumption import HEADER
from inferpool_router.fleet import monitor
from inferpool_router.relay import resumption
from inferpool_router.relay.journal import Allowance, Journal, NotedEvents
from inferpool_router.server.memory import MemoryBudget
from tests.router.harness import CHAT, SSE_HEAD, answering, chat, chunk, pool, sending, until

NOTED_HEAD = SSE_HEAD.replace(b"\r\n\r\n", b"\r\nx-inferpool-resume: 1\r\n\r\n")
WEIGHTS = {"resumable": True, "source": "hf://owner/repo", "revision": "one", "worker_id": "w"}
STREAM = chat(stream=True)
DONE = b"data: [DONE]\n\n"
WHOLE = b"data: 0\n\ndata: 1\n\ndata: 2\n\n" + DONE


def batch(number):
    return b"data: %d\n\n:\x1e%d,\n\n" % (number, number)


def begins(*more, close=True):
    return sending(NOTED_HEAD + chunk(batch(0)), *map(chunk, more), close=close)


FINISHES = sending(NOTED_HEAD + chunk(batch(1) + batch(2)), chunk(DONE) + chunk(b""))


def take_turns(workers, *handlers):
    """Whichever worker gets the next request runs the next handler."""
    turns, seen = iter(handlers), []
    for worker in workers:

        async def handler(request, worker=worker):
            seen.append(worker.seen[-1])
            return await next(turns)(request)

        worker.handler = handler
    return seen


def error_in(reply):
    *_, last, rest = reply.body.split(b"\n\n")
    assert (rest, DONE in reply.body) == (b"", False)
    return json.loads(last.removeprefix(b"data: "))["error"]


async def expect_nothing_kept(router):
    async def is_free():
        return await router.metric("journal_bytes") == await router.metric("body_bytes") == 0

    await until(is_free)
    assert not any(await router.workers("in_flight"))


@pytest.fixture
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(monitor, "_SWEEP_SECONDS", 0.04)


@pytest.mark.parametrize("unfinished", [0, 4, len(b"data: 1\n\n"), len(batch(1)) - 1])
async def test_a_stream_goes_on_after_its_last_note(rig, unfinished):
    workers = await rig.workers(2, **WEIGHTS)
    seen = take_turns(workers, begins(*filter(None, [batch(1)[:unfinished]])), FINISHES)
    router = await rig.static(*workers)
    reply = await router.post(STREAM, headers={"Authorization": "Bearer k", HEADER: "9 9"})
    assert (reply.body, HEADER in reply.headers) == (WHOLE, False)
    first, second = seen
    assert (first.headers.getall(HEADER), second.headers[HEADER].split()[0]) == (["0 0"], "2")
    assert (second.body, second.headers["Authorization"]) == (first.body + b"0,", "Bearer k")
    assert await router.metric("retries_total", reason="interrupted") == 1
    assert await router.metric("interrupted_streams_total", result="resumed") == 1
    assert await router.metric("broken_replies_total") == 0
    await expect_nothing_kept(router)


async def test_a_compressed_body_without_a_model_is_resumed_too(rig):
    workers = await rig.workers(2, **WEIGHTS)
    seen = take_turns(workers, begins(), FINISHES)
    body, router = gzip.compress(b'{"stream":true}'), await rig.static(*workers)
    assert (await router.post(body, headers={"Content-Encoding": "gzip"})).body == WHOLE
    assert seen[1].body == b'{"stream":true,"model":"m"}0,'
    assert "Content-Encoding" not in seen[1].headers


async def test_only_streams_on_resumable_workers_ask_for_notes(rig, router, worker):
    able = await rig.worker(**WEIGHTS)
    await router.post(STREAM)
    await (await rig.static(able)).post()
    assert [HEADER in each.seen[0].headers for each in (worker, able)] == [False, False]


@pytest.mark.parametrize("unlike", [{"revision": "two"}, {"source": "x"}, {"resumable": False}])
async def test_it_waits_for_a_worker_with_the_same_weights(rig, monkeypatch, unlike):
    monkeypatch.setattr(resumption, "KEEP_ALIVE_SECONDS", 0.01)
    first, same = await rig.workers(2, **WEIGHTS)
    others = await rig.workers(2, **WEIGHTS | unlike)
    first.handler, same.handler = begins(close=False), FINISHES
    router = await rig.pools((pool("p"), [first]), flags=["--max-queue", 1])
    async with router.session.post(CHAT, json=STREAM) as response:
        body = await response.content.readuntil(b"\n\n")
        router.set((pool("p"), others[:1]), (pool("canary"), others[1:]))
        await router.expect("state", ["draining", "ready", "ready"])
        first.kill()
        comment = await response.content.readuntil(b"\n\n")
        router.set((pool("p"), [others[0], same]), (pool("canary"), others[1:]))
        body += await response.read()
    assert comment.startswith(b": ")
    assert body.replace(comment, b"") == WHOLE
    assert not any(other.seen for other in others)


async def test_another_pool_with_the_same_commit_takes_over(rig):
    first, second = await rig.workers(2, **WEIGHTS)
    take_turns([first, second], begins(), FINISHES)
    router = await rig.pools((pool("a"), [first]), (pool("b"), [second]))
    assert (await router.post(STREAM)).body == WHOLE
    assert len(first.seen) == len(second.seen) == 1


async def test_it_goes_ahead_of_a_full_queue(rig):
    first, second = await rig.workers(2, **WEIGHTS, max_concurrency=1)
    first.handler = begins(close=False)
    take_turns([second], FINISHES, answering(200))
    router = await rig.pools((pool("p"), [first]), flags=["--max-queue", 1])
    async with router.session.post(CHAT, json=STREAM) as response:
        waiting = router.begin()
        await router.expect_queued(1)
        first.kill()
        await router.expect_queued(2)
        router.set((pool("p"), [second]))
        assert await response.read() == WHOLE
    assert (await waiting).status == 200


@pytest.mark.parametrize(
    ("hold", "fields", "code"), [(0.05, {}, "no_worker_available"), (60, {"timeout": 1}, "timeout")]
)
async def test_the_wait_ends_with_an_error_event(rig, hold, fields, code):
    worker = await rig.worker(**WEIGHTS)
    worker.handler = begins(close=False)
    router = await rig.pools((pool("p", holdSeconds=hold), [worker]))
    async with router.session.post(CHAT, json=STREAM | fields) as response:
        worker.kill()
        response.body = await response.read()
    assert error_in(response)["code"] == code
    assert await router.metric("interrupted_streams_total", result="lost") == 1
    assert await router.metric("broken_replies_total") == 1
    await expect_nothing_kept(router)


async def test_a_caller_that_leaves_while_it_waits_frees_everything(rig):
    worker = await rig.worker(**WEIGHTS)
    worker.handler = begins(close=False)
    router = await rig.pools((pool("p"), [worker]))
    async with router.session.post(CHAT, json=STREAM):
        worker.kill()
        await router.expect_queued(1)
        assert await router.metric("journal_bytes") > 0
    await router.expect_queued(0)
    await expect_nothing_kept(router)


@pytest.mark.parametrize(
    "deaths",
    [
        (begins(), sending(NOTED_HEAD + chunk(batch(1)))),
        (begins(), sending()),
        (sending(), begins()),
    ],
)
async def test_a_stream_that_kills_workers_is_tried_on_two(rig, deaths):
    workers = await rig.workers(4, **WEIGHTS)

    def fatal(handler):
        async def die(request):
            next(worker for worker in workers if worker.running)._listener.close()
            await handler(request)

        return die

    seen = take_turns(workers, *map(fatal, deaths), FINISHES)
    reply = await (await rig.static(*workers)).post(STREAM)
    assert "2 workers died" in error_in(reply)["message"]
    assert len(seen) == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_workers_that_die_together_count_as_one_death(rig, quick_sweeps, stream):
    first, neighbour, spare = await rig.workers(3, **WEIGHTS)
    first.handler = begins(close=False) if stream else sending(close=False)
    spare.handler = FINISHES if stream else answering(200, WHOLE)
    router = await rig.pools((pool("p"), [first]))
    call = router.begin(chat(stream=stream))
    await until(lambda: first.running)
    router.set((pool("p"), [first, neighbour]))
    await router.expect("state", ["ready", "ready"])
    neighbour.frozen = True  # its node is gone, and nothing has said so yet
    first.kill()
    await router.expect("state", ["set_aside", "set_aside"])
    router.set((pool("p"), [first, neighbour, spare]))
    assert (await call).body == WHOLE


@pytest.mark.parametrize(
    "refusal",
    [answering(429), answering(503), answering(429, b'{"code":"rate_limit_exceeded"}')],
    ids=["full", "unavailable", "callers-limit"],
)
async def test_a_passing_refusal_does_not_end_the_stream(rig, refusal):
    workers = await rig.workers(3, **WEIGHTS)
    take_turns(workers, begins(), refusal, FINISHES)
    assert (await (await rig.static(*workers)).post(STREAM)).body == WHOLE


@pytest.mark.parametrize(
    "refusal", [answering(401), answering(200), sending(SSE_HEAD + chunk(WHOLE) + chunk(b""))]
)
async def test_any_other_answer_ends_it_and_repeats_nothing(rig, refusal):
    workers = await rig.workers(2, **WEIGHTS)
    take_turns(workers, begins(), refusal)
    reply = await (await rig.static(*workers)).post(STREAM)
    assert "it answered" in error_in(reply)["message"]
    assert reply.body.count(b"data: ") == 2


@pytest.mark.parametrize("large", ["body", "notes"])
async def test_a_stream_that_is_too_large_to_keep_runs_on_unprotected(rig, large):
    size, workers = 300_000, await rig.workers(2, **WEIGHTS)
    body = chat("x " * (size // 2) * (large == "body"), stream=True)
    note = b":\x1e%b\n\n" % (b"1" * size * (large == "notes"))
    rest = b"data: 1\n\n" + note + batch(2)
    finished = sending(NOTED_HEAD + chunk(batch(0)), chunk(rest + DONE) + chunk(b""))
    take_turns(workers, finished, begins(rest))
    router = await rig.static(*workers, flags=["--body-memory-mib", 1])
    assert (await router.post(body)).body == WHOLE
    assert "no memory left" in error_in(await router.post(body))["message"]
    await expect_nothing_kept(router)


@pytest.mark.parametrize("removed", [False, True])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_worker_that_hangs_loses_its_requests(rig, quick_sweeps, stream, removed):
    frozen, spare = await rig.workers(2, **WEIGHTS)
    frozen.handler = begins(close=False) if stream else sending(close=False)
    spare.handler = FINISHES if stream else answering(200, WHOLE)
    router = await rig.pools((pool("p"), [frozen]))
    call = router.begin(chat(stream=stream))
    await until(lambda: frozen.running)
    frozen.frozen = True
    router.set((pool("p"), [spare] if removed else [frozen, spare]))
    assert (await call).body == WHOLE
    assert len(frozen.seen) == 1


@pytest.mark.parametrize("ours", [True, False])
async def test_a_long_silence_is_not_a_hang(rig, quick_sweeps, ours):
    """Ours answers probes meanwhile, and nothing is expected of another kind of server."""
    worker = await rig.worker(**WEIGHTS if ours else {})
    router = await rig.static(worker)
    worker.hold()
    call = router.begin()
    await until(lambda: worker.running)
    worker.frozen = not ours
    for _ in range(30):
        await asyncio.sleep(monitor._SWEEP_SECONDS)
    worker.let_go()
    assert (await call).headers["x-inferpool-attempts"] == "1"


_EVENTS = st.lists(st.text("a:é ").map(lambda text: f"data: {text}\n\n".encode()), max_size=3)
_BATCHES = st.lists(st.tuples(_EVENTS.map(b"".join), st.text("[1,]").map(str.encode)))


@given(_BATCHES, st.lists(st.integers(0, 400)))
def test_a_batch_and_its_note_count_together_however_they_arrive(batches, cuts):
    journal = Journal(Allowance(MemoryBudget(1 << 20)), [b"{}"])
    events, passed = NotedEvents(CHAT, journal), b""
    written = [b"%b:\x1e%b\n\n" % each for each in batches]
    data, cuts = b"".join(written), sorted([0, *cuts])
    for start, end in zip(cuts, [*cuts[1:], 1 << 20], strict=True):
        passed += events.whole(data[start:end])
        whole = [b for i, b in enumerate(batches) if len(b"".join(written[: i + 1])) <= end]
        assert passed == b"".join(sent for sent, _ in whole)
        assert journal.notes == b"".join(note for _, note in whole)
