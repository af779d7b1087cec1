"""Keys at the router's door, each tenant's limits, and fairness between tenants."""

import asyncio
import json

import pytest

from inferpool.keys import gate
from tests.keys import bearer, write_keys
from tests.router.harness import CHAT, IMAGE, TEXT, VISION, chat, until


@pytest.fixture
def keyed(rig, tmp_path, monkeypatch):
    """Starts a router with these tenants. Its client's own key is that of `admin`."""
    monkeypatch.setattr(gate, "RELOAD_SECONDS", 0.01)

    async def start(*workers, flags=(), **tenants):
        file = write_keys(tmp_path / "keys.json", admin={}, **tenants)
        router = await rig.static(*workers, flags=["--keys", file, *flags])
        router.session.headers.update(bearer("admin"))
        router.key_file = file
        return router

    return start


async def send_in_order(router, worker, names, **fields):
    """Each name starts with its tenant's. Returns once each is at the worker or in the queue."""
    calls = {}
    for name in names:
        arrived = await router.metric("tenant_in_flight_requests") + 1
        body = chat(request_id=name, **fields)
        calls[name] = router.begin(body, "/v1/generate", headers=bearer(name[0]))

        async def settled(arrived=arrived):
            return worker.running + (await router.get("/workers")).json["queued"] == arrived

        await until(settled)
    return calls


def order_at(worker):
    return [seen.headers["x-request-id"] for seen in worker.seen]


async def test_only_probes_and_metrics_answer_without_a_key(keyed, rig, worker):
    stranger = rig.client((await keyed(worker)).port)
    for path in ("/live", "/ready", "/health", "/metrics"):
        assert (await stranger.get(path)).status == 200
    for path in ("/v1/models", "/v1/models/m", "/workers", "/v1/capabilities", "/live/../x"):
        assert (await stranger.get(path)).error == (401, "invalid_api_key")
    for path in (CHAT, "/explain" + CHAT, "/tokenize", "/v1/sessions/x"):
        reply = await stranger.post(path=path, headers=bearer("wrong"))
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await stranger.post(path="/v1/messages")).json["error"]["type"].startswith("auth")
    assert not worker.seen


async def test_the_key_comes_in_either_header_and_is_never_logged(keyed, rig, worker, caplog):
    caplog.set_level("INFO")
    caller = rig.client((await keyed(worker, flags=["--access-log"])).port)
    for headers in (
        {"authorization": "bearer  admin"},
        {"X-Api-Key": "admin"},
        {"Authorization": "Basic abc", "x-api-key": "admin"},
    ):
        assert (await caller.post(headers=headers)).status == 200
    for value in ("admin", "Basic admin", "Bearer ", "Bearer s3cret"):
        reply = await caller.post(headers={"Authorization": value})
        assert (reply.status, "s3cret" in reply.message) == (401, False)
    assert "s3cret" not in str([vars(record) for record in caplog.records])


async def test_a_stranger_is_refused_before_it_may_send_a_body(keyed, worker):
    router = await keyed(worker)
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    writer.write(f"POST {CHAT} HTTP/1.1\r\nhost: r\r\ncontent-length: 9000000\r\n\r\n".encode())
    assert b" 401 " in await reader.readline()
    assert await router.metric("body_bytes") == 0
    writer.close()


async def test_the_file_is_followed_and_a_bad_one_lets_nobody_in(keyed, worker):
    router = await keyed(worker, old={})
    write_keys(router.key_file, admin={}, new={})
    await until(lambda: router.metric("keys_readable"))

    async def status_is(key, status):
        return (await router.post(headers=bearer(key))).status == status

    await until(lambda: status_is("old", 401))
    assert await status_is("new", 200)
    good = router.key_file.read_bytes()
    for damaged in (b"", good[:-2], good.replace(b'"keys"', b'"maxConcurency": 1, "keys"'), None):
        router.key_file.unlink() if damaged is None else router.key_file.write_bytes(damaged)
        await until(lambda: status_is("new", 503))
        assert not await router.metric("keys_readable")
        router.key_file.write_bytes(good)
        await until(lambda: status_is("new", 200))


async def test_a_tenant_neither_uses_nor_sees_other_models(keyed, rig):
    ours, theirs = await rig.worker(), await rig.worker(VISION, ["hidden"])
    router = await keyed(ours, theirs, a={"models": ["m", "gone"]})
    router.session.headers.update(bearer("a"))
    for model in ("hidden", "made-up"):
        assert (await router.post(chat(model=model))).error == (403, "model_not_allowed")
    by_header = await router.post(chat(model=None), headers={"x-route-model": "hidden"})
    assert (by_header.status, (await router.get("/v1/models/hidden")).status) == (403, 403)
    assert (await router.post(chat(model=None))).worker == ours.url
    replies = [
        *[await router.get(path) for path in ("/v1/models", "/v1/models/gone", "/workers")],
        *[await router.post(chat([IMAGE], model)) for model in ("m", "gone", None)],
        await router.post(path="/explain" + CHAT),
    ]
    assert [reply.status for reply in replies] == [200, 404, 200, 400, 404, 400, 200]
    assert not [reply.body for reply in replies if b"hidden" in reply.body]
    assert not theirs.seen


async def test_concurrency_is_limited_for_one_tenant_and_freed_when_callers_leave(keyed, worker):
    router = await keyed(worker, a={"maxConcurrency": 2}, b={})
    worker.hold()
    calls = await send_in_order(router, worker, ["a1", "a2", "b1", "b2", "b3"])
    refused = await router.post(headers=bearer("a"))
    assert (refused.error, refused.headers["Retry-After"]) == ((429, "rate_limit_exceeded"), "1")
    calls.pop("a1").cancel()
    await until(lambda: worker.running == 4)
    worker.let_go()
    assert (await router.post(headers=bearer("a"))).status == 200
    await asyncio.gather(*calls.values())
    assert await router.metric("tenant_in_flight_requests") == 0
    assert await router.metric("tenant_requests_total", tenant="a", status="429") == 1


async def test_the_rate_is_limited_and_a_reload_does_not_reset_it(keyed, worker):
    router = await keyed(worker, a={"requestsPerMinute": 2})
    statuses = [(await router.post(headers=bearer("a"))).status for _ in range(3)]
    assert statuses == [200, 200, 429]
    write_keys(router.key_file, a={"requestsPerMinute": 2})
    await router.expect_status("/workers", 401)
    refused = await router.post(headers=bearer("a"))
    assert 1 < int(refused.headers["Retry-After"]) <= 30


async def test_tenants_take_turns_whatever_priority_their_requests_claim(keyed, rig):
    worker = await rig.worker(max_concurrency=1)
    router = await keyed(worker, a={}, b={}, c={"priority": -1})
    worker.hold()
    calls = await send_in_order(router, worker, ["a0", "c1", "a1", "a2", "a3"], priority=1)
    calls |= await send_in_order(router, worker, ["b1", "b2"], priority=0)
    worker.let_go()
    await asyncio.gather(*calls.values())
    assert order_at(worker) == ["a0", "a1", "b1", "a2", "b2", "a3", "c1"]


async def test_a_tenant_that_is_crowded_out_goes_to_a_full_worker_up_to_its_share(keyed, rig):
    worker = await rig.worker(max_concurrency=3)
    router = await keyed(worker, a={}, b={})
    worker.hold()
    calls = await send_in_order(router, worker, ["a1", "a2", "a3", "a4", "b1", "b2", "b3"])
    assert order_at(worker) == ["a1", "a2", "a3", "b1", "b2"]
    worker.let_go()
    assert {reply.status for reply in await asyncio.gather(*calls.values())} == {200}
    assert await router.workers("in_flight") == [0]


async def test_a_flood_gives_up_its_last_places_in_a_full_queue(keyed, rig):
    worker = await rig.worker(max_concurrency=1)
    router = await keyed(worker, flags=["--max-queue", 4], a={}, b={})
    worker.hold()
    calls = await send_in_order(router, worker, ["a0", "a1", "a2", "a3", "a4"])
    for name in ("a4", "a3"):
        calls["b" + name] = router.begin(headers=bearer("b"))
        assert (await calls.pop(name)).error == (429, "queue_full")
    for tenant in "ab":
        assert (await router.post(headers=bearer(tenant))).error == (429, "queue_full")
    worker.let_go()
    assert {reply.status for reply in await asyncio.gather(*calls.values())} == {200}


async def test_the_same_session_id_of_different_tenants_is_not_one_conversation(keyed, rig):
    tenants = {f"t{number}": {} for number in range(16)}
    router = await keyed(*await rig.workers(4), **tenants)

    async def worker_of(tenant):
        return (await router.post(headers=bearer(tenant) | {"X-Session-Id": "s"})).worker

    chosen = [await worker_of(tenant) for tenant in tenants]
    assert len(set(chosen)) > 1
    assert [await worker_of(tenant) for tenant in tenants] == chosen


async def test_the_router_in_front_of_an_outside_engine_checks_keys(keyed, rig, worker):
    front = {"models": [{"id": "m", "capabilities": TEXT}], "extra_routes": ["/slots"]}
    router = await keyed(worker, flags=["--front", json.dumps(front)])
    stranger = rig.client(router.port)
    assert (await stranger.get("/v1/capabilities")).status == 200
    assert ((await stranger.post()).status, (await stranger.get("/slots")).status) == (401, 401)
    assert not worker.seen
    assert (await router.post()).status == 200
