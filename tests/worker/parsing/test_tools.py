"""Tool calls in each family's format, under the turn's grammar."""

import json
import re

import pytest

from tests.worker.client import CHAT, HELLO, calls_of
from tests.worker.samples import CITY, JSON_OBJECT, TOOLS, tagged, tool

PARIS, TOKYO = {"city": "Paris"}, {"city": '東京 "}\\'}
_HARMONY_CALL = "<|channel|>commentary to=functions.{} <|constrain|>json<|message|>{}<|call|>"


def written(family, *calls):
    """The calls as a model of that family writes them."""
    named = [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    if family == "llama":
        return '{{"name": "{}", "parameters": {}}}'.format(*named[0])
    if family == "harmony":
        return _HARMONY_CALL.format(*named[0])
    if family == "mistral":
        return "".join(f"[TOOL_CALLS]{name}[ARGS]{text}" for name, text in named)
    if family == "mistral_list":
        listed = ", ".join(f'{{"name": "{name}", "arguments": {text}}}' for name, text in named)
        return f"[TOOL_CALLS] [{listed}]"
    return "\n".join(tagged(name, arguments) for name, arguments in calls)


def prose(family, text):
    return f"<|channel|>final<|message|>{text}" if family == "harmony" else text


PARALLEL = ["qwen", "split_tags", "no_tools", "mistral", "mistral_list"]
EVERY_FORMAT = pytest.mark.parametrize("family", [*PARALLEL, "llama", "harmony"])


@EVERY_FORMAT
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_goes_out_and_comes_back_as_history(scripted, family, choice):
    worker = scripted(family).says(written(family, ("weather", TOKYO)))
    answer = worker.chat(tools=TOOLS, tool_choice=choice)
    assert calls_of(answer) == [("weather", TOKYO)]
    assert (answer["content"], answer["finish_reason"]) == (None, "tool_calls")
    assert "What the sky does" in worker.prompt

    result = {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": "Sleet"}
    history = [*HELLO, answer["message"], result]
    assert worker.says(prose(family, "Cold")).chat(messages=history)["content"] == "Cold"
    assert json.dumps(TOKYO, ensure_ascii=False) in worker.prompt
    assert "Sleet" in worker.prompt


@pytest.mark.parametrize("family", PARALLEL)
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_several_calls_unless_parallel_calls_are_off(scripted, family, choice):
    calls = [("weather", PARIS), ("time", {})]
    worker = scripted(family).says(written(family, *calls), written(family, calls[0]))
    answer = worker.chat(tools=TOOLS, tool_choice=choice)
    assert calls_of(answer) == calls
    assert len({call["id"] for call in answer["tool_calls"]}) == 2
    answer = worker.chat(tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
    assert (calls_of(answer), answer["finish_reason"]) == (calls[:1], "tool_calls")


@EVERY_FORMAT
@pytest.mark.parametrize("story", ["Once <tool, a [TOOL {x} 😀", '{"na me":"time","parameters":1}'])
def test_a_story_still_streams_when_tools_are_offered(scripted, family, story):
    worker = scripted(family).says(prose(family, story))
    answer = worker.chat(tools=TOOLS)
    assert (answer["content"], answer["finish_reason"]) == (story, "stop")
    assert "tool_calls" not in answer
    assert len(worker.events(CHAT, tools=TOOLS)) > 10


@EVERY_FORMAT
@pytest.mark.parametrize("wrong", [("rm", PARIS), ("weather", {"city": 7}), ("weather", {})])
def test_a_call_keeps_to_the_offered_names_and_schemas(scripted, family, wrong):
    worker = scripted(family).says(written(family, wrong), written(family, ("weather", PARIS)))
    [(name, arguments)] = calls_of(worker.chat(tools=TOOLS))
    assert (name, list(arguments), type(arguments["city"])) == ("weather", ["city"], str)


@EVERY_FORMAT
def test_a_model_that_wants_to_talk_is_made_to_call(scripted, family):
    worker = scripted(family).says(prose(family, "No."))
    named = {"type": "function", "function": {"name": "time"}}
    required = {"tools": TOOLS[1:], "tool_choice": "required", "parallel_tool_calls": False}
    for fields in ({"tools": TOOLS, "tool_choice": named}, required):
        answer = worker.chat(**fields, enable_thinking=False)
        assert (calls_of(answer), answer["finish_reason"]) == ([("time", {})], "tool_calls")


@EVERY_FORMAT
def test_with_a_format_the_answer_is_calls_or_a_value(scripted, family):
    worker, fields = scripted(family), {"tools": TOOLS, "response_format": JSON_OBJECT}
    worker.says(prose(family, "No."), prose(family, '{"name": "Bob"}'))
    assert worker.chat(**fields)["content"] == '{"name": "Bob"}'
    call = "<|python_tag|>" * (family == "llama") + written(family, ("weather", PARIS))
    assert calls_of(worker.says(call).chat(**fields)) == [("weather", PARIS)]


@EVERY_FORMAT
def test_a_call_that_is_cut_off_is_reported_as_far_as_it_got(scripted, family):
    text = written(family, ("weather", {"city": "Lyon"}))
    worker = scripted(family).says(text)
    answer = worker.chat(tools=TOOLS, max_tokens=len(worker.tokens(text.partition('on"')[0])))
    assert answer["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"city": "Ly'}
    assert answer["finish_reason"] == "length"


@pytest.mark.parametrize("family", ["harmony", "llama", "unknown_calls"])
def test_history_is_shown_in_full_by_a_template_that_would_drop_calls(scripted, family):
    calls = [{"id": name, "function": {"name": name}} for name in ("call_one", "call_two")]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": f"{c['id']}!"} for c in calls]
    worker = scripted(family)
    worker.chat(messages=[*HELLO, {"role": "assistant", "tool_calls": calls}, *results])
    shown = re.findall(r"call_\w+!?", worker.prompt)
    assert sorted(shown) == ["call_one", "call_one!", "call_two", "call_two!"]
    assert family == "unknown_calls" or shown == sorted(shown)


def test_text_around_calls_is_content(qwen):
    answer = qwen.says(f"Wait.{tagged('time', {})}\nDone.").chat(tools=TOOLS)
    assert (answer["content"], calls_of(answer)) == ("Wait.Done.", [("time", {})])


def test_markers_are_text_while_tools_are_inactive(qwen):
    call = tagged("time", {})
    for fields in ({}, {"tools": TOOLS, "tool_choice": "none"}):
        assert qwen.says(call).chat(**fields)["content"] == call
        assert "weather" not in qwen.prompt


@pytest.mark.parametrize("family", ["qwen", "split_tags"])
def test_no_call_starts_inside_reasoning(scripted, family):
    thought = "<tool_call>no"
    worker = scripted(family).says(f"<think>{thought}</think>\n\n{tagged('time', {})}")
    for choice in ("auto", "required"):
        answer = worker.chat(tools=TOOLS, tool_choice=choice)
        assert (answer["reasoning"], calls_of(answer)) == (thought, [("time", {})])
        assert answer["content"] is None


def test_stop_strings_leave_arguments_alone(qwen):
    answer = qwen.says(tagged("weather", PARIS)).chat(tools=TOOLS, stop=["Paris", "}"])
    assert calls_of(answer) == [("weather", PARIS)]


@pytest.mark.parametrize("family", ["qwen", "mistral"])
def test_naming_the_end_token_as_a_stop_does_not_hide_calls(scripted, family):
    worker = scripted(family).says(written(family, ("time", {})))
    spelled = worker.vocabulary.spelling(worker.eos).decode()
    for stop in ({"stop": spelled}, {"stop_token_ids": [worker.eos]}):
        assert worker.chat(tools=TOOLS, **stop)["finish_reason"] == "tool_calls"


def turns(*results):
    history = list(HELLO)
    for i, result in enumerate(results):
        arguments = '{"a": 1, "b": 2}' if i % 2 else '{"b":2,"a":1}'
        call = {"id": f"id{i:07}", "function": {"name": "time", "arguments": arguments}}
        history.append({"role": "assistant", "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return history


@pytest.mark.parametrize("family", ["qwen", "llama", "mistral"])
@pytest.mark.parametrize(
    ("results", "lead", "calls"),
    [("aa", 4, 1), ("aaa", 4, 0), ("aaa", 8, 1), ("aaaa", 8, 0), ("aaaaaa", 12, 1), ("aaab", 4, 1)],
)
def test_repeated_calls_are_damped(scripted, family, results, lead, calls):
    call = written(family, ("time", {}))
    worker = scripted(family).says(*[call] * (lead // 4), "Enough.")
    assert len(calls_of(worker.chat(messages=turns(*results), tools=TOOLS))) == calls


def test_damping_can_be_turned_off(scripted):
    worker = scripted("qwen", "--no-damp-tool-loops").says(tagged("time", {}), "Enough.")
    assert calls_of(worker.chat(messages=turns(*"aaaa"), tools=TOOLS))


def test_an_unknown_call_format_refuses_tools_only(scripted):
    worker = scripted("unknown_calls").says("Hi")
    assert worker.refusal(CHAT, tools=TOOLS)["param"] == "tools"
    assert worker.chat()["content"] == "Hi"


def test_the_tool_whose_schema_cannot_be_enforced_is_named(qwen):
    unique = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
    error = qwen.refusal(CHAT, tools=[tool("a", CITY), tool("b", unique)])
    assert error["param"] == "tools.1.function.parameters"
    assert "uniqueItems" in error["message"]
