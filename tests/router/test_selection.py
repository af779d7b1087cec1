"""Which pool and which worker get a request."""

import asyncio

import pytest

from inferpool_router.selection.policies import POLICIES
from tests.router.harness import CHAT, IMAGE, TEXT, VISION, answering, chat, pool, until

LATER = "2026-06-01T00:00:00Z"


def turn(conversation, number):
    opening = chat(f"conversation {conversation}")
    opening["messages"] += [{"role": "assistant", "content": "and so on"}] * number
    return opening


def many(count, **more):
    return [chat(f"request {number}", **more) for number in range(count)]


async def test_the_pool_with_the_least_to_spare_wins(rig):
    text, vision = await rig.worker(), await rig.worker(VISION)
    router = await rig.pools((pool("vision"), [vision]), (pool("text"), [text]))
    assert await router.spread(many(10), "pool") == {"text": 10}
    assert (await router.post(chat([IMAGE]))).pool == "vision"


async def test_a_richer_pool_helps_only_while_the_preferred_one_is_full_or_away(rig):
    text, vision = await rig.worker(max_concurrency=1), await rig.worker(VISION)
    cheap, rich = pool("text", capabilities=TEXT), (pool("vision"), [vision])
    router = await rig.pools((cheap, [text]), rich)
    text.hold()
    first = router.begin()
    await until(lambda: text.running)
    assert (await router.post()).pool == "vision"
    text.let_go()
    assert [(await first).pool, (await router.post()).pool] == ["text", "text"]
    router.set((cheap, []), rich)
    assert (await router.post()).pool == "vision"


async def test_weights_split_equal_pools(rig):
    weights = {"stable": 90, "canary": 10, "off": 0}
    router = await rig.pools(
        *[(pool(n, weight=w), [await rig.worker()]) for n, w in weights.items()]
    )
    split = await router.spread([chat()] * 200, "pool")
    assert split.keys() == {"stable", "canary"}
    assert 17 <= split["canary"] <= 23
    assert len(await router.spread([turn(1, n) for n in range(1, 30)], "pool")) == 1


async def test_a_pool_in_mid_rollout_is_judged_worker_by_worker(rig):
    old, new = await rig.worker(), await rig.worker(VISION)
    router = await rig.pools((pool("p"), [old, new]))
    assert await router.spread([chat([IMAGE, {"text": str(n)}]) for n in range(9)]) == {new.url: 9}
    assert len(await router.spread(many(40))) == 2


async def test_refusals_name_the_cause_and_the_way_out(rig):
    router = await rig.static(await rig.worker(), await rig.worker(VISION, ["eyes"]))
    unknown = await router.post(chat(model="nope"))
    assert unknown.error == (404, "model_not_found")
    assert "eyes, m" in unknown.message
    blind = await router.post(chat([IMAGE]))
    assert blind.error == (400, "capability_not_offered")
    assert "image_input; these models do: eyes" in blind.message
    unnamed = await router.post(chat(model=None))
    assert unnamed.status == 400
    assert "eyes, m" in unnamed.message
    assert (await router.post(chat([IMAGE], model=None))).status == 200


async def test_a_name_belongs_to_the_first_namespace_that_claims_it(rig):
    late = pool("late", namespace="a", created=LATER), [await rig.worker()]
    router = await rig.pools(late, (pool("first", namespace="b"), [await rig.worker()]))
    assert await router.spread(many(10), "pool") == {"first": 10}
    router.set(late)
    assert (await router.post()).pool == "late"


async def test_embeddings_of_different_revisions_are_never_mixed(rig):
    router = await rig.pools(
        (pool("a"), [await rig.worker(["embedding"], revision="1")]),
        (pool("same", created=LATER), [await rig.worker(["embedding"], revision="1")]),
        (pool("other", created=LATER), [await rig.worker(["embedding"], revision="2")]),
    )
    pools = {(await router.post({"input": "x"}, "/v1/embeddings")).pool for _ in range(12)}
    assert pools == {"a", "same"}


@pytest.mark.parametrize("policy", POLICIES)
async def test_every_policy_uses_all_workers_and_overfills_none(rig, policy):
    workers = await rig.workers(3, max_concurrency=2)
    router = await rig.static(*workers, flags=["--policy", policy])
    assert len(await router.spread(many(60))) == 3
    for worker in workers:
        worker.hold()
    calls = [router.begin() for _ in range(8)]
    await router.expect_queued(2)
    await until(lambda: [worker.running for worker in workers] == [2, 2, 2])
    for worker in workers:
        worker.let_go()
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}
    await router.expect("in_flight", [0, 0, 0])


async def test_round_robin_is_even_for_each_of_two_alternating_models(rig):
    router = await rig.static(*await rig.workers(2, TEXT, "ab"), flags=["--policy", "round_robin"])
    picks = [(await router.post(chat(model=model))).worker for model in "ab" * 4]
    assert sorted(picks[::2]) == sorted(picks[1::2]) == sorted(list(set(picks)) * 2)
    assert len(set(picks)) == 2


async def test_least_request_sees_the_load_of_other_routers_until_it_expires(rig, monkeypatch):
    monkeypatch.setattr("inferpool_router.fleet.monitor.REPORT_SECONDS", 600)
    busy, idle = await rig.workers(2)
    busy.handler = answering(200, **{"x-inferpool-load": "9"})
    router = await rig.static(busy, idle, flags=["--policy", "least_request"])
    assert (await router.spread(many(30)))[busy.url] == 1
    monkeypatch.setattr("inferpool_router.fleet.monitor.REPORT_SECONDS", 0)
    await router.expect("load", [0, 0])


async def test_routers_that_share_nothing_agree_on_a_conversations_worker(rig):
    workers = await rig.workers(4)
    one, other = await rig.static(*workers), await rig.static(*reversed(workers))
    homes = [(await one.post(turn(n, 0))).worker for n in range(60)]
    assert [(await other.post(turn(n, 3))).worker for n in range(60)] == homes
    assert len(set(homes)) == 4


async def test_a_worker_that_leaves_moves_only_its_own_conversations(rig):
    gone, *others = await rig.workers(4)
    router = await rig.pools((pool("p"), [gone, *others]))
    before = [(await router.post(body)).worker for body in many(40)]
    router.set((pool("p"), others))
    after = [(await router.post(body)).worker for body in many(40)]
    assert {old for old, new in zip(before, after, strict=True) if old != new} <= {gone.url}


async def test_an_explicit_key_overrides_the_prompt(rig):
    router = await rig.static(*await rig.workers(4))
    assert len(await router.spread(many(12, prompt_cache_key="k"))) == 1
    headers = {"X-Session-Id": "mine"}
    assert len({(await router.post(body, headers=headers)).worker for body in many(12)}) == 1


async def test_a_hot_prompt_never_piles_onto_one_worker(rig):
    workers = await rig.workers(4)
    router = await rig.static(*workers)
    for worker in workers:
        worker.hold()
    calls = [router.begin() for _ in range(80)]
    await until(lambda: sum(worker.running for worker in workers) == 80)
    assert max(worker.running for worker in workers) <= 1.25 * 20 + 4 + 1
    for worker in workers:
        worker.let_go()
    await asyncio.gather(*calls)


async def test_a_stored_session_goes_to_its_worker_and_ends_with_it(rig):
    holder, other = [await rig.worker(worker_id=name) for name in ("aa", "bb")]
    router = await rig.pools((pool("p"), [holder, other]))
    headers = {"X-Session-Id": "sess-aa-secret"}
    assert {(await router.post(body, headers=headers)).worker for body in many(8)} == {holder.url}
    assert (await router.request("DELETE", "/v1/sessions/sess-bb-secret")).worker == other.url
    router.set((pool("p"), [other]))
    assert (await router.post(headers=headers)).error == (404, "session_not_found")


async def test_explain_gives_reasons_and_calls_no_worker(rig):
    text, vision, other = await rig.worker(), await rig.worker(VISION), await rig.worker(TEXT, "o")
    router = await rig.pools(
        (pool("text"), [text]), (pool("vision"), [vision]), (pool("o", servedNames=["o"]), [other])
    )
    answer = (await router.post(chat([IMAGE], stream=True), "/explain" + CHAT)).json
    assert (answer["model"], answer["stream"]) == ("m", True)
    assert answer["capabilities"] == ["chat", "image_input", "streaming"]
    assert [candidate["worker"] for candidate in answer["candidates"]] == [vision.url]
    assert {row["pool"]: row["reason"] for row in answer["rejected"]} == {
        "text": "it lacks image_input",
        "o": "it serves 'o', not 'm'",
    }
    nothing = await router.post(chat(model="nope"), "/explain" + CHAT)
    assert (nothing.status, nothing.json["candidates"], len(nothing.json["rejected"])) == (
        200,
        [],
        3,
    )
    assert not (text.seen)
    assert not (vision.seen)
    assert not (other.seen)
