"""Every way for a sequence to end, as each protocol reports it."""

import pytest

from tests.worker.client import CHAT, LEGACY, MESSAGES, TOKENS

LOOPS = {"min_pattern_size": 2, "max_pattern_size": 4, "min_count": 3}


def ending(answer):
    return answer["content"], answer["finish_reason"], answer["stop_reason"]


@pytest.mark.parametrize(
    ("output", "fields", "expected"),
    [
        ("the end!", {}, ("the end!", "stop", None)),
        ("the end! More", {"stop": ["d!", "end!"]}, ("the ", "stop", "end!")),
        ("abcd", {"stop": ["abcd", "bc"]}, ("a", "stop", "bc")),
        ("Hello world", {"stop": "lo wo"}, ("Hel", "stop", "lo wo")),
        ("12<|im_start|>3", {"stop": "<|im_start|>"}, ("12", "stop", "<|im_start|>")),
        ("12<|im_start|>3", {}, ("123", "stop", None)),
        ("1.2.3", {"stop": ".", "min_tokens": 2}, ("1.2", "stop", ".")),
        ("12345", {"max_completion_tokens": 3}, ("123", "length", None)),
        ("12345", {"max_tokens": 3, "stop": "34"}, ("123", "length", None)),
        ("12345", {"max_tokens": 3, "stop": "3"}, ("12", "stop", "3")),
        ("12<|im_end|>34", {"ignore_eos": True, "max_tokens": 4}, ("123", "length", None)),
        ([b"1\xf0\x9f\x98"], {}, ("1\ufffd", "stop", None)),
        (
            "012121212",
            {"repetition_detection": LOOPS},
            ("0121212", "length", "repetition_detected"),
        ),
        (
            "12121212",
            {"repetition_detection": LOOPS | {"min_count": 5}},
            ("12121212", "stop", None),
        ),
        (
            "1212121212",
            {"repetition_detection": LOOPS, "min_tokens": 8},
            ("12121212", "length", "repetition_detected"),
        ),
    ],
)
def test_chat(qwen, output, fields, expected):
    assert ending(qwen.says(output).chat(**fields)) == expected


def test_a_stop_token_adds_no_text_and_waits_for_min_tokens(qwen):
    [stop] = qwen.says("12", "134").tokens("2")
    assert ending(qwen.chat(stop_token_ids=[stop])) == ("1", "stop", stop)
    assert ending(qwen.chat(stop_token_ids=[stop], min_tokens=2)) == ("134", "stop", None)


def test_min_tokens_masks_the_end_and_the_end_is_counted(qwen):
    answer = qwen.says("1", "123").chat(min_tokens=2)
    assert (answer["content"], answer["usage"]["completion_tokens"]) == ("123", 4)


def test_the_prompt_never_matches_a_stop_string(qwen):
    assert qwen.says("b1").complete(prompt="a", stop="ab", echo=True)["text"] == "ab1"


def test_the_server_detects_loops_only_when_told_to(scripted):
    assert scripted("qwen").says("12" * 40).chat()["finish_reason"] == "stop"
    worker = scripted("qwen", "--detect-loops").says("12" * 40)
    assert ending(worker.chat()) == ("12" * 24, "length", "repetition_detected")
    assert worker.chat(repetition_detection={"max_pattern_size": 0})["finish_reason"] == "stop"


def test_a_default_length_shrinks_to_fit_and_an_explicit_one_does_not(qwen):
    endless, room = {"ignore_eos": True}, qwen.model.context - 3
    assert qwen.complete(**endless)["usage"]["completion_tokens"] == 256
    assert qwen.complete(prompt=[70] * room, **endless)["usage"]["completion_tokens"] == 3
    for param, fields in {
        "max_tokens": {"max_tokens": 4},
        "prompt": {"prompt": "1" * 3000},
    }.items():
        error = qwen.refusal(LEGACY, **{"prompt": [70] * room} | fields)
        assert (error["param"], error["code"]) == (param, "context_length_exceeded")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("end_turn", None)),
        ({"stop_sequences": ["21"]}, ("stop_sequence", "21")),
        ({"max_tokens": 2}, ("max_tokens", None)),
        ({"repetition_detection": LOOPS}, ("max_tokens", None)),
    ],
)
def test_anthropic(qwen, fields, expected):
    whole = qwen.says("12121212").json(MESSAGES, **fields)
    streamed = qwen.events(MESSAGES, **fields)[-2]["delta"]
    for reply in (whole, streamed):
        assert (reply["stop_reason"], reply["stop_sequence"]) == expected


def test_a_deadline_is_504_before_the_first_token_and_a_partial_answer_after(scripted):
    worker = scripted("qwen", "--request-timeout", 1).says("1" * 1500)
    for stream in (False, True):
        assert worker.refusal(CHAT, 504, timeout=1e-9, stream=stream)["code"] == "timeout"
    worker.runner.step_seconds = 0.01
    choice = worker.json(CHAT, timeout=3600)["choices"][0]
    assert (choice["finish_reason"], choice["stop_reason"]) == ("length", "timeout")
    assert set(choice["message"]["content"]) == {"1"}
    assert worker.json(TOKENS, max_tokens=1000)["responses"][0]["output"]["finish_reason"] == 4
