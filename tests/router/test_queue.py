"""Requests that wait: for a busy worker, or for a pool that sleeps."""

import asyncio
import io
import json
import time
from types import SimpleNamespace

import pytest

from inferpool_router.selection import queue
from inferpool_router.selection.pace import Pace
from tests.router.harness import IMAGE, TEXT, answering, chat, pool, until


async def busy_router(rig, *flags):
    worker = await rig.worker(max_concurrency=1)
    router = await rig.static(worker, flags=flags)
    worker.hold()
    first = router.begin(chat(request_id="first"))
    await until(lambda: worker.running)
    return router, worker, first


async def test_a_sleeping_pool_is_listed_and_a_request_wakes_it(rig, tmp_path):
    operator, token = await rig.worker(), tmp_path / "token"
    token.write_text("t0ken\n")
    sleeper = pool("p", status={"capabilities": TEXT}, autoscaling={})
    flags = ["--operator-url", operator.url, "--operator-token-file", token]
    router = await rig.pools((sleeper, []), flags=flags)
    assert (await router.get("/v1/models")).json["data"][0]["capabilities"] == list(TEXT)
    assert (await router.post(chat([IMAGE]))).error == (400, "capability_not_offered")
    call = router.begin()
    report = (await until(lambda: operator.seen))[0]
    assert (report.target, report.headers["Authorization"]) == ("/v1/demand", "Bearer t0ken")
    assert json.loads(report.body)["pools"] == [{"namespace": "ns", "name": "p", "held": 1}]
    router.set((sleeper, [await rig.worker()]))
    assert (await call).pool == "p"
    await until(lambda: json.loads(operator.seen[-1].body)["pools"] == [])


async def test_a_request_that_spills_over_is_demand_on_the_preferred_pool(rig):
    operator, rich = await rig.worker(), await rig.worker((*TEXT, "image_input"))
    staffed = (pool("cheap", capabilities=TEXT), []), (pool("rich"), [rich])
    router = await rig.pools(*staffed, flags=["--operator-url", operator.url])
    assert (await router.post()).pool == "rich"
    report = (await until(lambda: operator.seen))[0]
    assert [each["name"] for each in json.loads(report.body)["pools"]] == ["cheap"]


async def test_requests_are_held_while_a_pools_capabilities_are_unknown(rig):
    router = await rig.pools((pool("p"), []))
    text, image = router.begin(), router.begin(chat([IMAGE]))
    await router.expect_queued(2)
    router.set((pool("p"), [await rig.worker()]))
    assert (await text).status == 200
    assert (await image).error == (400, "capability_not_offered")


async def test_after_the_hold_time_the_pools_status_says_why(rig):
    ready = {"type": "Ready", "reason": "ModelNotFound", "message": "no such repository"}
    router = await rig.pools((pool("p", holdSeconds=0.05, status={"conditions": [ready]}), []))
    reply = await router.post()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "5")
    assert "ModelNotFound: no such repository" in reply.message


async def test_deleting_a_pool_answers_those_who_wait_for_it(rig):
    router = await rig.pools((pool("p"), []))
    call = router.begin()
    await router.expect_queued(1)
    router.set()
    assert (await call).error == (404, "model_not_found")


async def test_the_order_is_priority_then_arrival(rig):
    router, worker, first = await busy_router(rig)
    calls = []
    for name, priority in [("a", 0.5), ("b", 0.1), ("c", 0.5), ("d", 0.5), ("e", 0.9)]:
        calls.append(router.begin(chat(request_id=name, priority=priority), "/v1/generate"))
        await router.expect_queued(len(calls))
    worker.let_go()
    await asyncio.gather(first, *calls)
    order = [seen.headers["x-request-id"] for seen in worker.seen]
    assert order == ["first", "e", "a", "c", "d", "b"]
    assert await router.metric("queue_wait_seconds_count", model="m") == 5


async def test_a_full_queue_is_429_and_a_caller_that_leaves_frees_its_place(rig):
    router, worker, first = await busy_router(rig, "--max-queue", 1)
    waiting = router.begin()
    await router.expect_queued(1)
    assert await router.metric("queued_requests") == 1
    refused = await router.post()
    assert (refused.error, refused.headers["Retry-After"]) == ((429, "queue_full"), "1")
    waiting.cancel()
    await router.expect_queued(0)
    worker.let_go()
    await first
    assert len(worker.seen) == 1


async def test_a_request_that_would_outwait_its_hold_time_is_refused_at_once(rig, monkeypatch):
    router, worker, first = await busy_router(rig, "--hold-seconds", 300)
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 100 * len(worker.seen))
    calls = [router.begin() for _ in range(36)]
    await router.expect_queued(36)
    monkeypatch.setattr(queue, "time", clock)  # each answer seems to take 100 s
    worker.let_go(32)
    await until(lambda: len(worker.seen) == 33)
    refused = await router.post()
    assert (refused.error, "would take about" in refused.message) == ((429, "queue_full"), True)
    worker.let_go()
    assert {reply.status for reply in await asyncio.gather(first, *calls)} == {200}


async def test_a_lasting_overload_is_refused_at_once_and_a_burst_waits(rig, monkeypatch):
    router, worker, first = await busy_router(rig)
    calls, second = [], 0
    monkeypatch.setattr(queue, "time", SimpleNamespace(monotonic=lambda: second))
    for second, burst in ((0, 50), (3, 10)):  # noqa: B007
        calls += [router.begin() for _ in range(burst)]
        await router.expect_queued(len(calls))
    second = 6
    refused = await router.post()
    assert (refused.error, "twice as fast" in refused.message) == ((429, "queue_full"), True)
    worker.let_go()
    assert {reply.status for reply in await asyncio.gather(first, *calls)} == {200}
    assert (await router.post()).status == 200


@pytest.mark.parametrize("served_per_second", [0.2, 5, 500])
@pytest.mark.parametrize(("times_capacity", "is_overrun"), [(1, False), (10, True)])
def test_overload_is_told_from_a_long_queue_at_any_speed(
    served_per_second, times_capacity, is_overrun
):
    pace, verdicts = Pace(0), []
    for _ in range(1000):
        pace.note_arrival(0)
    for number in range(1, 5000):
        pace.note_served(now := number / served_per_second)
        for _ in range(times_capacity):
            pace.note_arrival(now)
        verdicts.append(pace.rate_if_overrun())
    if is_overrun:
        assert verdicts[-1] == pytest.approx(served_per_second, rel=0.01)
    else:
        assert set(verdicts) == {None}


async def test_the_queue_is_bounded_in_bytes(rig):
    router, worker, first = await busy_router(rig, "--body-memory-mib", 8)
    body = json.dumps(chat("A" * (3 << 20))).encode()
    waiting = router.begin(io.BytesIO(body))
    await router.expect_queued(1)
    assert (await router.post(io.BytesIO(body))).error == (429, "queue_full")
    worker.let_go()
    await asyncio.gather(first, waiting)


async def test_a_deadline_counts_the_time_in_the_queue(rig):
    router, _, first = await busy_router(rig)
    assert (await router.post(chat(timeout=0.05))).error == (504, "timeout")
    first.cancel()


async def test_the_routers_own_deadline_ends_the_work(rig, worker):
    router = await rig.static(worker, flags=["--request-timeout", 0.05])
    worker.hold()
    assert (await router.post()).error == (504, "timeout")
    await until(lambda: not worker.running)


async def test_a_full_worker_is_not_failing_and_is_tried_again(router, worker):
    worker.handler = answering(429)
    call = router.begin()
    await until(lambda: len(worker.seen) >= 2)
    assert await router.workers("state") == ["ready"]
    worker.handler = answering(200)
    assert (await call).status == 200


async def test_workers_that_are_slow_to_refuse_do_not_outlast_the_hold_time(rig):
    async def slow_refusal(request):
        await asyncio.sleep(0.25)
        return await answering(429)(request)

    workers = await rig.workers(2)
    for worker in workers:
        worker.handler = slow_refusal
    router = await rig.static(*workers, flags=["--hold-seconds", 0.1])
    assert (await router.post()).error == (503, "no_worker_available")
