"""`<think>` tags: switches, budgets, and how reasoning meets stops and formats."""

import pytest

from tests.worker.client import CHAT, HELLO, calls_of
from tests.worker.samples import JSON_OBJECT, TOOLS, tagged

BOTH_SPELLINGS = pytest.mark.parametrize("family", ["qwen", "split_tags"])


def reasoning_tokens(answer):
    return answer["usage"]["completion_tokens_details"]["reasoning_tokens"]


@BOTH_SPELLINGS
@pytest.mark.parametrize(
    ("output", "reasoning", "content"),
    [
        ("<think>hm</think>\n\nYes", "hm", "Yes"),
        ("\n<think>a</think> b</think>", "a", " b</think>"),
        ("So <think>a</think>", None, "So <think>a</think>"),
        ("<think>never closed</thi", "never closed</thi", None),
        ("<thin", None, "<thin"),
    ],
)
def test_only_a_leading_tag_opens_reasoning(scripted, family, output, reasoning, content):
    answer = scripted(family).says(output).chat()
    assert (answer.get("reasoning"), answer["content"]) == (reasoning, content)
    assert answer.get("reasoning_content") == reasoning


def test_the_prompt_can_open_reasoning(scripted):
    answer = scripted("always_thinks").says("abc</think>Yes").chat()
    assert (answer["reasoning"], answer["content"], reasoning_tokens(answer)) == ("abc", "Yes", 3)


def test_stop_strings_match_only_the_answer(qwen):
    answer = qwen.says("<think>a.b</think>c.d").chat(stop=["."])
    assert (answer["reasoning"], answer["content"], answer["stop_reason"]) == ("a.b", "c", ".")


OFF = [
    {"thinking": {"type": "disabled"}, "thinking_budget": 5},
    {"thinking_budget": 0, "reasoning_effort": "high"},
    {"max_thinking_tokens": 0},
    {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
    {"chat_template_kwargs": {"enable_thinking": False}, "enable_thinking": True},
    {"enable_thinking": False},
]


@pytest.mark.parametrize("switches", OFF)
def test_the_strongest_switch_turns_thinking_off(qwen, switches):
    answer = qwen.says("<think>xyz</think>Yes").chat(**switches)
    assert qwen.prompt.endswith("</think>\n\n")
    assert (answer.get("reasoning"), answer["content"], reasoning_tokens(answer)) == (
        None,
        "Yes",
        3,
    )


@pytest.mark.parametrize(
    ("family", "output"), [("qwen", '{"a": 1}'), ("always_thinks", 'hm</think>\n{"a": 1}')]
)
def test_with_thinking_off_json_is_content(scripted, family, output):
    answer = scripted(family).says(output).chat(enable_thinking=False, response_format=JSON_OBJECT)
    assert (answer.get("reasoning"), answer["content"]) == (None, '{"a": 1}')


@BOTH_SPELLINGS
def test_a_format_starts_when_reasoning_ends(scripted, family):
    worker = scripted(family).says("<think>Hm.</think>No", '<think>Hm.</think>\n\n{"a": 1}')
    answer = worker.chat(response_format=JSON_OBJECT)
    assert (answer["reasoning"], answer["content"]) == ("Hm.", '{"a": 1}')


@pytest.mark.parametrize("switch", ["thinking_budget", "enable_thinking", "reasoning_effort"])
def test_a_model_that_does_not_reason_refuses_to(scripted, switch):
    value = {"thinking_budget": 9, "enable_thinking": True, "reasoning_effort": "low"}[switch]
    assert scripted("llama").refusal(CHAT, **{switch: value})["param"] == switch


def test_the_pool_can_override_the_parser(scripted):
    worker = scripted("qwen", "--defaults", '{"reasoningParser": "none"}').says("<think>a</think>b")
    assert worker.chat()["content"] == "<think>a</think>b"


@BOTH_SPELLINGS
def test_a_spent_budget_closes_reasoning(scripted, family):
    worker = scripted(family)
    closed = [b"<think>" if family == "split_tags" else "<think>", b"123", "</think>", "\n\nYes"]
    answer = worker.says([closed[0], b"123456"], closed).chat(thinking_budget=3)
    assert (answer["reasoning"], answer["content"], reasoning_tokens(answer)) == ("123", "Yes", 3)
    assert answer["usage"]["completion_tokens"] == len(worker.tokens(*closed)) + 1


def test_a_spent_budget_lets_the_character_finish(qwen):
    thought = ["<think>", "a😀".encode()]
    qwen.says([*thought, "more"], [*thought, "</think>Yes"])
    answer = qwen.chat(thinking={"type": "enabled", "budget_tokens": 2})
    assert (answer["reasoning"], answer["content"]) == ("a😀", "Yes")


def test_reasoning_cannot_reopen_after_a_spent_budget(qwen):
    qwen.says("<think>123", "<think>1</think><think>23", "<think>1</think>Yes")
    assert qwen.chat(thinking_budget=1)["content"] == "Yes"


def test_formats_and_tools_hold_after_a_spent_budget(qwen):
    qwen.says("<think>123", "<think>1</think>No", '<think>1</think>\n\n{"a": 1}')
    assert qwen.chat(thinking_budget=1, response_format=JSON_OBJECT)["content"] == '{"a": 1}'
    qwen.says("<think>123", f"<think>1</think>\n\n{tagged('time', {})}")
    assert calls_of(qwen.chat(thinking_budget=1, tools=TOOLS)) == [("time", {})]


def test_a_loop_in_reasoning_closes_it(qwen):
    qwen.says("<think>" + "12" * 9, "<think>121212</think>Yes")
    answer = qwen.chat(repetition_detection={"max_pattern_size": 4, "min_count": 3})
    assert (answer["reasoning"], answer["content"]) == ("121212", "Yes")


def test_only_content_has_logprobs(qwen):
    answer = qwen.says("<think>hm</think>\nYo").chat(logprobs=True)
    assert [entry["token"] for entry in answer["logprobs"]["content"]] == ["Y", "o"]


def test_reasoning_comes_back_as_history(qwen):
    qwen.chat(messages=[*HELLO, qwen.says("<think>hm</think>Yes").chat()["message"], *HELLO])
    assert "<think>hm</think>Yes" in qwen.prompt
