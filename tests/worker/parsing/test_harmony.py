"""Harmony's channels, and the faults that parsers of it are known for."""

import json

import pytest

from inferpool.errors import StartupError
from inferpool_worker.events import Delta, Part
from inferpool_worker.parsing.plan import OutputPlan
from inferpool_worker.parsing.transcript import Transcript
from tests.worker.client import CHAT, HELLO, calls_of
from tests.worker.samples import JSON_OBJECT, TOOLS

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"


@pytest.fixture
def harmony(scripted):
    return scripted("harmony")


def said(answer):
    return answer.get("reasoning"), answer["content"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (f"{ANALYSIS}a{NEXT}{ANALYSIS}b{NEXT}{FINAL}c", ("a\nb", "c")),
        (f"<|channel|>commentary<|message|>a{NEXT}{FINAL}b", (None, "a\nb")),
        ("<|message|>a", (None, "a")),
        ("<|channel|>final <|constrain|>json<|message|>a", (None, "a")),
        (f"<|channel|>commentary to=python<|message|>a{NEXT}{FINAL}b", ("a", "b")),
        (
            f"<|channel|>musing<|message|>a<|end|><|start|>user<|message|>x{NEXT}{FINAL}b",
            ("a", "b"),
        ),
    ],
)
def test_where_each_message_goes(harmony, output, expected):
    assert said(harmony.says(output).chat()) == expected


def test_markers_are_read_from_ids_and_never_from_text(harmony):
    text = " assistant final <|end|><|channel|>analysis<|message|> "
    assert said(harmony.says([FINAL, text.encode()]).chat()) == (None, text)


def test_reasoning_survives_a_cut_before_the_final_channel_and_is_counted(harmony):
    answer = harmony.says(f"{ANALYSIS}12345").chat(max_tokens=len(harmony.tokens(ANALYSIS)) + 4)
    assert (*said(answer), answer["finish_reason"]) == ("1234", None, "length")
    assert answer["usage"]["completion_tokens_details"]["reasoning_tokens"] == 4


def test_the_final_answer_has_its_own_tokens(harmony):
    answer = harmony.says(f"{ANALYSIS}12{NEXT}{FINAL}34").chat(logprobs=True)
    assert [entry["token"] for entry in answer["logprobs"]["content"]] == ["3", "4"]


def test_the_first_token_of_the_answer_obeys_the_format(harmony):
    head = f"{ANALYSIS}hm{NEXT}{FINAL}"
    answer = harmony.says(head + "No", head + '{"a": 1}').chat(response_format=JSON_OBJECT)
    assert said(answer) == ("hm", '{"a": 1}')


def test_split_characters_several_messages_a_step_and_a_missing_start(harmony):
    output = [ANALYSIS, "日😀".encode(), "<|end|>", FINAL, "é".encode()]
    assert said(harmony.says(output).chat()) == ("日😀", "é")
    transcript = Transcript(OutputPlan("harmony"), (), harmony.vocabulary)
    step = Delta(0)
    for token in harmony.tokens(*output):
        transcript.feed(token, None, step, stops=True)
    assert [block[:2] for block in step.blocks()] == [(Part.REASONING, "日😀"), (Part.CONTENT, "é")]


def test_a_recipient_may_follow_the_role(harmony):
    call = ' to=functions.weather<|channel|>commentary json<|message|>{"city": "Rome"}<|call|>'
    answer = harmony.says(f"{ANALYSIS}hm{NEXT}{call}").chat(tools=TOOLS)
    assert (said(answer), calls_of(answer)) == (("hm", None), [("weather", {"city": "Rome"})])


def test_headers_make_no_deltas(harmony):
    *chunks, _, _ = harmony.says(f"{ANALYSIS}12{NEXT}{FINAL}3").events(CHAT)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert [delta.get("reasoning") or delta["content"] for delta in deltas] == ["1", "2", "3"]


def test_a_spent_budget_moves_to_another_channel(harmony):
    cut = f"{ANALYSIS}12{NEXT}"
    harmony.says(f"{ANALYSIS}12345", f"{cut}{ANALYSIS}345", f"{cut}{FINAL}Yes")
    assert said(harmony.chat(thinking_budget=2)) == ("12", "Yes")


def test_history_keeps_only_the_analysis_that_led_to_a_call(harmony):
    call = {"id": "1", "function": {"name": "time", "arguments": json.dumps({})}}
    history = [
        {"role": "assistant", "content": "Hi", "reasoning": "dropped"},
        {"role": "assistant", "tool_calls": [call], "reasoning": "kept"},
    ]
    harmony.chat(messages=HELLO + history, reasoning_effort="low")
    assert [word in harmony.prompt for word in ("dropped", "kept", "low")] == [False, True, True]


def test_a_missing_marker_fails_the_load(scripted):
    with pytest.raises(StartupError, match=r"<\|start\|>"):
        scripted("llama", "--defaults", '{"reasoningParser": "harmony"}')
