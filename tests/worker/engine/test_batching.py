"""The prefix cache, preemption and speculation change speed, never the result."""

import random

import psutil

from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.models.attention import DecoderShape
from tests.worker.client import LEGACY
from tests.worker.tiny import prompt_of, together


def test_a_prefix_is_reused_to_the_token(worker, reference):
    prompt = prompt_of(100)
    assert worker.cached_tokens(prompt) == 0
    assert worker.cached_tokens(prompt) == 99
    assert worker.cached_tokens(prompt[:37] + prompt_of(9, 1)) == 37
    assert worker.error(reference, prompt[:70] + prompt_of(9, 2)) < 1e-3


def test_prompts_that_arrive_together_compute_their_prefix_once(worker):
    prompts = [prompt_of(600) + prompt_of(5, i + 1) for i in range(6)]
    assert worker.cached_tokens(prompts) >= 5 * 592


def test_branching_conversations_in_a_small_cache(start, reference):
    """Slots are reused, blocks evicted and sequences preempted, in a seeded order."""
    with start("--kv-cache-mib", 1, "--max-concurrency", 6) as worker:  # 1,024 tokens
        rng, before = random.Random(0), worker.metric("preemptions")
        prompts = [prompt_of(300, 1), prompt_of(200, 2)]
        for _ in range(6):
            bases = [rng.choice(prompts) for _ in range(8)]
            fresh = [
                base[: rng.randint(0, 300)] + prompt_of(rng.randint(1, 60), rng.getrandbits(32))
                for base in bases
            ]
            assert max(together(lambda prompt: worker.error(reference, prompt, 40), fresh)) < 1e-3
            prompts += fresh
        worker.json(
            LEGACY, prompt=[prompt_of(200, i) for i in range(5)], max_tokens=99, ignore_eos=True
        )
        assert worker.metric("preemptions") > before
        assert worker.metric("kv_cache_usage") == 0


def test_a_long_prompt_among_short_streams(worker, reference):
    prompts = [prompt_of(3, i) for i in range(12)] + [prompt_of(1500)]
    assert max(together(lambda prompt: worker.error(reference, prompt, 60), prompts)) < 1e-3


def test_retention_decides_what_is_evicted(start):
    def keep(priority):
        return {"token_range_retention_configs": [{"token_start": 0, "priority": priority}]}

    with start("--kv-cache-mib", 1) as worker:
        kept, usual, dropped = (prompt_of(256, seed) for seed in range(3))
        worker.cached_tokens(kept, kv_cache_retention_config=keep(90))
        worker.cached_tokens(usual)
        worker.cached_tokens(dropped, kv_cache_retention_config=keep(0))
        worker.cached_tokens(prompt_of(496, 3))
        assert [worker.cached_tokens(prompt) for prompt in (kept, usual)] == [255, 255]
        assert worker.cached_tokens(dropped) <= 16
        for seed in range(4, 8):
            worker.cached_tokens(prompt_of(512, seed))
        assert [worker.cached_tokens(prompt) for prompt in (kept, usual)] == [255, 0]


def test_speculation_never_changes_the_result(start):
    favoured = {"logit_bias": {"70": 14, "71": 14}, "seed": 5, "ignore_eos": True}

    def answers(worker):
        return [
            worker.json(LEGACY, prompt=prompt_of(9), max_tokens=300, temperature=t, **favoured)
            for t in (0, 0.5)
        ]

    with start() as guessing, start("--no-speculate") as plain:
        for guessed, decoded in zip(answers(guessing), answers(plain), strict=True):
            assert guessed["choices"] == decoded["choices"]
            assert accepted(guessed) > 0 == accepted(decoded)


def accepted(reply):
    return reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"]


def test_finished_requests_are_drafts_only_when_given_memory(start):
    for flags, repeats in (((), False), (("--shared-draft-mib", 1), True)):
        with start(*flags) as worker:
            fields = {"prompt": prompt_of(9), "max_tokens": 40, "ignore_eos": True}
            first, second = (accepted(worker.json(LEGACY, **fields)) for _ in range(2))
            assert (second > first + 20) is repeats


def test_kv_memory_follows_the_tokens_held():
    def resident_mib():
        return psutil.Process().memory_info().rss / 2**20

    before = resident_mib()
    memory = SlotMemory(DecoderShape(32, 32, 8, 128, 1000, 8192), 32, 4096, 8192)  # 88 GiB of room
    memory.load(5, 0, [0] * 32)  # 512 tokens of 256 KiB
    assert 100 < resident_mib() - before < 160
    memory.clear(5, 0)
    assert resident_mib() - before < 32
