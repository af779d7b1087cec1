"""Sampling fields, as requests carry them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.worker.client import CHAT, LEGACY, TOKENS

PENALTIES = [
    {"repetition_penalty": 1.5},
    {"presence_penalty": 2, "frequency_penalty": 2},
    {"lz_penalty": 9},
    {"dry_multiplier": 5},
    {"no_repeat_ngram_size": 3},
]


@pytest.mark.parametrize("fields", PENALTIES)
def test_each_penalty_breaks_a_repeat_on_every_route(qwen, fields):
    qwen.says("123123123", "123123124", "123124", "1234")
    assert qwen.chat()["content"] == "123123123"
    text = qwen.chat(**fields)["content"]
    assert text.endswith("4")
    assert qwen.complete(**fields)["text"] == text
    [response] = qwen.json(TOKENS, sampling_config={"temperature": 0, **fields})["responses"]
    assert response["output"]["token_ids"][2:] == qwen.tokens(text, qwen.eos)


def test_bias_and_bad_words(qwen):
    one, two = qwen.says("12", "13", "4").tokens("12")
    assert qwen.chat(logit_bias={one: -100})["content"] == "4"
    assert qwen.chat(bad_words=["12"])["content"] == "13"
    assert qwen.chat(bad_words=[[one, two]])["content"] == "13"


def test_ids_beyond_the_vocabulary_are_never_chosen(qwen):
    fields = {"sampling_config": {"temperature": 2, "min_tokens": 300}, "max_tokens": 300}
    [response] = qwen.json(TOKENS, **fields)["responses"]
    assert max(response["output"]["token_ids"]) < qwen.vocabulary.size


def test_a_seed_fixes_each_choice_whatever_else_runs(smol):
    def texts(fields):
        reply = smol.json(LEGACY, prompt="Once", max_tokens=8, temperature=1.5, **fields)
        return [choice["text"] for choice in reply["choices"]]

    alone = texts({"seed": -1})
    with ThreadPoolExecutor() as pool:
        three, unsigned, other = pool.map(texts, [{"seed": -1, "n": 3}, {"seed": 2**64 - 1}, {}])
    assert alone == three[:1] == unsigned != other
    assert len(set(three)) == 3


def test_the_request_wins_over_the_preset(scripted):
    worker = scripted(
        "qwen", "--defaults", '{"sampling": {"maxTokens": 3, "repetitionPenalty": 2}}'
    )
    worker.says("1111", "1234")
    assert worker.chat()["content"] == "123"
    assert worker.chat(repetition_penalty=1, max_tokens=4)["content"] == "1111"


def test_beams_return_the_best_first_and_stream_at_the_end(qwen):
    reply = qwen.says("12.", "34.", "56.").both_ways(CHAT, num_beams=3, n=2, stop=".")
    assert [choice["message"]["content"] for choice in reply["choices"]] == ["12", "34"]
