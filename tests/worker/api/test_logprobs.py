"""Log probabilities, in the chat shape and the legacy one."""

import math

import pytest
import torch
import transformers

from tests.support import CHAT_MODEL
from tests.worker.client import CHAT, LEGACY


def test_echo_scores_the_prompt_as_transformers_does(smol):
    prompt = "The capital of France is Paris, and the capital of Japan, the largest, is 東京."
    model = transformers.AutoModelForCausalLM.from_pretrained(
        CHAT_MODEL.removeprefix("hf://"), dtype=torch.float32
    )
    tokens = torch.tensor(smol.json("/tokenize", prompt=prompt)["tokens"])
    with torch.no_grad():
        expected = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
    answer = smol.complete(prompt=prompt, echo=True, logprobs=1, max_tokens=0)
    first, *rest = answer["logprobs"]["token_logprobs"]
    assert (answer["text"], first, answer["logprobs"]["top_logprobs"][0]) == (prompt, None, None)
    assert rest == pytest.approx(expected[:, 0].tolist(), abs=1e-3)
    assert smol.json(LEGACY, prompt=prompt, echo=True, logprobs=0, max_tokens=1)["usage"][
        "prompt_tokens_details"
    ] == {"cached_tokens": 0}


def test_chat_entries_are_raw_ranked_and_hold_true_bytes(qwen):
    qwen.says("1", ["é".encode()])
    fields = {"logit_bias": {qwen.tokens("1")[0]: -100}, "temperature": 0.1, "seed": 1}
    first, second = qwen.chat(logprobs=True, top_logprobs=2, **fields)["logprobs"]["content"]
    assert first["bytes"] + second["bytes"] == list("é".encode())
    assert first["logprob"] == pytest.approx(-4 - math.log1p(math.exp(-4)), abs=1e-4)
    assert [other["token"] for other in first["top_logprobs"]] == ["1", "bytes:\\xc3"]


def test_chat_entries_follow_the_content(qwen):
    assert qwen.says("12345").chat()["logprobs"] is None
    entries = qwen.chat(logprobs=True, stop="34")["logprobs"]["content"]
    assert [(entry["token"], entry["top_logprobs"]) for entry in entries] == [("1", []), ("2", [])]
    for chunk in qwen.events(CHAT, logprobs=True, stop="35")[:-1]:
        [choice] = chunk["choices"]
        sent = "".join(entry["token"] for entry in choice["logprobs"]["content"])
        assert sent == choice["delta"].get("content", "")


def test_legacy_entries_cover_every_token(qwen):
    qwen.says(["é".encode(), "Hello"])
    scores = qwen.complete(prompt="😀1", echo=True, logprobs=0)["logprobs"]
    assert scores["tokens"] == ["😀", "1", "bytes:\\xc3", "bytes:\\xa9", "Hello", "<|im_end|>"]
    assert scores["text_offset"] == [0, 1, 2, 2, 3, 8]
    assert scores["top_logprobs"][-1] == {"<|im_end|>": scores["token_logprobs"][-1]}
    assert qwen.says("123").complete(logprobs=5, stop="23")["logprobs"]["tokens"] == list("123")


def test_the_lowest_logprob_is_finite(scripted):
    worker = scripted("llama")
    worker.runner.background[3] = -1e30
    scores = worker.complete(prompt=[4, 3], echo=True, logprobs=0, max_tokens=0)["logprobs"]
    assert scores["token_logprobs"] == [None, -9999.0]
