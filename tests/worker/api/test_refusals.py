"""Nothing is silently ignored: a bad field gets a 400 that names it as the caller spelled it."""

import codecs
import json

import pytest

from tests.worker.client import CHAT, HELLO, LEGACY, MESSAGES, RESPONSES, TOKENS
from tests.worker.samples import JSON_OBJECT, TOOLS, tool

OUTSIDE = 10**6
UNENFORCEABLE = {"type": "object", "not": {}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
RANGES = "kv_cache_retention_config"

BAD_VALUES = {
    "temprature": [1],
    "temperature": [-0.1, 2.1, "1", True],
    "top_p": [0, 1.1],
    "top_k": [-2, 1.5],
    "min_p": [1.1],
    "top_n_sigma": [-1],
    "top_p_decay": [0],
    "top_p_reset_ids": [OUTSIDE],
    "repetition_penalty": [0],
    "presence_penalty": [2.1],
    "frequency_penalty": [-2.1],
    "lz_penalty": [-1],
    "dry_base": [0.9],
    "dry_allowed_length": [0],
    "dry_penalty_last_n": [-2],
    "no_repeat_ngram_size": [-1],
    "logit_bias": [{OUTSIDE: 1}, []],
    "seed": [2**64],
    "n": [0, 129],
    "max_tokens": [0, -1, OUTSIDE],
    "max_completion_tokens": [0, OUTSIDE],
    "min_tokens": [OUTSIDE],
    "stop": ["", list("abcdefghijklmnopq"), 1],
    "stop_token_ids": [[OUTSIDE]],
    "bad_words": [[[OUTSIDE]]],
    "timeout": [0],
    "store": [True],
    "adapter": ["legal"],
    "src_lang": ["eng_Latn"],
    "num_beams": [17],
    "length_penalty": [2],
    "early_stopping": [True, "soon"],
    "beam_search_diversity_rate": [1],
    "repetition_detection": [
        {"max_pattern_size": 3},
        {"min_pattern_size": 4, "max_pattern_size": 3, "min_count": 2},
    ],
}


@pytest.mark.parametrize("route", [CHAT, LEGACY])
@pytest.mark.parametrize("field", BAD_VALUES)
def test_a_bad_value(qwen, route, field):
    for value in BAD_VALUES[field]:
        error = qwen.refusal(route, stream=True, **{field: value})
        assert (error["param"], error["type"]) == (field, "invalid_request_error")
    assert not qwen.runner.prompts


def call(arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "a", "arguments": arguments}}],
    }


def ranges(*spans):
    listed = [{"token_start": start, "token_end": end} for start, end in spans]
    return {RANGES: {"token_range_retention_configs": listed}}


@pytest.mark.parametrize(
    ("route", "param", "fields"),
    [
        (CHAT, "model", {"model": None}),
        (CHAT, "messages", {"messages": []}),
        (CHAT, "messages.0", {"messages": [{"role": "boss", "content": ""}]}),
        (CHAT, "messages.0.content", {"messages": [{"role": "user"}]}),
        (CHAT, "messages.0.tone", {"messages": [HELLO[0] | {"tone": 1}]}),
        (CHAT, "messages.0.content.0", {"messages": [{"role": "user", "content": [IMAGE]}]}),
        (
            CHAT,
            "messages.0.content.0.text",
            {"messages": [HELLO[0] | {"content": [{"type": "text"}]}]},
        ),
        (CHAT, "messages.0.tool_calls.0.function.arguments", {"messages": [call("oops")]}),
        (CHAT, "max_completion_tokens", {"max_tokens": 1, "max_completion_tokens": 2}),
        (CHAT, "num_return_sequences", {"n": 1, "num_return_sequences": 2}),
        (CHAT, "max_thinking_tokens", {"thinking_budget": 1, "max_thinking_tokens": 2}),
        (CHAT, "logit_bias.1", {"logit_bias": {"1": 101}}),
        (CHAT, "logit_bias.a", {"logit_bias": {"a": 1}}),
        (CHAT, "top_p_min", {"top_p": 0.5, "top_p_min": 0.6}),
        (CHAT, "top_logprobs", {"top_logprobs": 1}),
        (CHAT, "stream_options.usage", {"stream_options": {"usage": True}}),
        (CHAT, "chat_template_kwargs.mood", {"chat_template_kwargs": {"mood": 1}}),
        (CHAT, "tool_choice", {"tool_choice": "required"}),
        (
            CHAT,
            "tool_choice",
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "b"}}},
        ),
        (CHAT, "tools.2.function.name", {"tools": TOOLS * 2}),
        (CHAT, "tools.0.function.name", {"tools": [tool("a b")]}),
        (CHAT, "tools.0.function.parameters", {"tools": [tool("a", {"type": "array"})]}),
        (CHAT, "response_format.json_schema", {"response_format": {"type": "json_schema"}}),
        (CHAT, "n", {"num_beams": 2, "n": 3}),
        (CHAT, "temperature", {"num_beams": 2, "temperature": 0.5}),
        (CHAT, "top_p", {"num_beams": 2, "top_p": 0.5}),
        (CHAT, "tools", {"num_beams": 2, "tools": TOOLS}),
        (CHAT, "response_format", {"num_beams": 2, "response_format": JSON_OBJECT}),
        (CHAT, RANGES, ranges((4, 9), (0, 5))),
        (CHAT, f"{RANGES}.token_range_retention_configs.0", ranges((4, 4))),
        (LEGACY, "prompt", {"prompt": []}),
        (LEGACY, "prompt", {"prompt": [OUTSIDE]}),
        (LEGACY, "prompt.1", {"prompt": [1, "a"]}),
        (LEGACY, "logprobs", {"logprobs": 6}),
        (LEGACY, "best_of", {"best_of": 2}),
        (LEGACY, "tools", {"tools": TOOLS}),
        (LEGACY, "suffix", {"suffix": "a", "echo": True}),
        (LEGACY, "suffix", {"suffix": "a", "session": "mine"}),
        (LEGACY, "max_tokens", {"max_tokens": 0, "echo": True, "num_beams": 2}),
        (RESPONSES, "previous_response_id", {"previous_response_id": "resp_1"}),
        (RESPONSES, "input", {"input": []}),
        (RESPONSES, "input", {"input": "1" * 3000}),
        (RESPONSES, "input.0.content", {"input": [{"role": "user"}]}),
        (RESPONSES, "max_output_tokens", {"max_output_tokens": OUTSIDE}),
        (RESPONSES, "tools.0.type", {"tools": [{"type": "web_search"}]}),
        (RESPONSES, "tools.1.name", {"tools": [{"type": "function", "name": "a"}] * 2}),
        (
            RESPONSES,
            "tools.0.parameters",
            {"tools": [{"type": "function", "name": "a", "parameters": UNENFORCEABLE}]},
        ),
        (
            RESPONSES,
            "text.format",
            {"text": {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}},
        ),
        (MESSAGES, "max_tokens", {"max_tokens": None}),
        (MESSAGES, "stop_sequences.0", {"stop_sequences": [""]}),
        (MESSAGES, "tool_choice.name", {"tool_choice": {"type": "tool"}}),
        (
            MESSAGES,
            "tools.0.input_schema",
            {"tools": [{"name": "a", "input_schema": UNENFORCEABLE}]},
        ),
        (
            MESSAGES,
            "output_config.format",
            {"output_config": {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}},
        ),
        (TOKENS, "input_token_ids", {"input_token_ids": [OUTSIDE]}),
        (TOKENS, "sampling_config.top_k", {"sampling_config": {"top_k": -2}}),
        (TOKENS, "sampling_config.min_tokens", {"sampling_config": {"min_tokens": 99}}),
        (TOKENS, "sampling_config.beam_width", {"sampling_config": {"beam_width": 99}}),
        (
            TOKENS,
            "num_return_sequences",
            {"sampling_config": {"beam_width": 2}, "num_return_sequences": 3},
        ),
        (
            TOKENS,
            "output_config.return_encoder_output",
            {"output_config": {"return_encoder_output": True}},
        ),
        (TOKENS, "lora_config.task_id", {"lora_config": {"task_id": 0}}),
        (TOKENS, "lora_config.weights", {"lora_config": {"task_id": 0, "weights": []}}),
        (
            TOKENS,
            "external_draft_tokens_config.logits",
            {"external_draft_tokens_config": {"tokens": [1], "logits": ""}},
        ),
        (TOKENS, "embedding_bias", {"embedding_bias": "AAAAAA=="}),
        (TOKENS, "position_ids", {"position_ids": [0, 1]}),
        (TOKENS, "encoder_input_token_ids", {"encoder_input_token_ids": [1]}),
        (TOKENS, "request_type", {"request_type": 1}),
        (TOKENS, "eagle_config", {"eagle_config": {}}),
        ("/tokenize", "prompt", {}),
        ("/detokenize", "tokens", {"tokens": [OUTSIDE]}),
    ],
)
def test_the_field_is_named(qwen, route, param, fields):
    error = qwen.refusal(route, **fields)
    assert error["message"].startswith(f"{param}: ")
    assert error.get("param") == (None if route == MESSAGES else param)


@pytest.mark.parametrize("route", [CHAT, LEGACY, MESSAGES, RESPONSES, TOKENS])
def test_an_unknown_model_is_404_and_null_means_absent(qwen, route):
    assert "chat" in qwen.refusal(route, 404, model="other")["message"]
    assert qwen.post(route, timeout=None, never_heard_of=None).status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{'a': 1}",
        b'{"a": "\xff"}',
        b'{"a": "\\ud800"}',
        b'{"a":' * 999 + b"1" + b"}" * 999,
    ],
)
def test_a_body_that_is_not_a_json_object(qwen, body):
    response = qwen.http.post(CHAT, content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_json")


def test_nan_is_refused_and_a_byte_order_mark_is_not(qwen):
    body = json.dumps(qwen.body(CHAT, temperature=float("nan"))).encode()
    error = qwen.http.post(CHAT, content=codecs.BOM_UTF8 + body).json()["error"]
    assert error["param"] == "temperature"
