"""A worker that is given a stream's notes says exactly what the stream said after them."""

import json
import re
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferpool.resumption import HEADER
from inferpool_worker.engine import engine
from inferpool_worker.engine.job import Job
from tests.support import eventually
from tests.worker.client import CHAT, LEGACY, MESSAGES, RESPONSES, TOKENS
from tests.worker.parsing.test_tools import written
from tests.worker.samples import CITY, TOOLS, schema_format

PLAIN = "--no-speculate"  # drafts change how tokens are grouped into events
HEAD = b'["%b",1,5];' % (b"a" * 24)
TEXT = ["Hello ", "日😀".encode(), " the en", " world the end! never"]
CALLS = [("weather", {"city": "東京"}), ("time", {})]
THOUGHT = ["<think>", "the é".encode(), "</think>Hello"]
USAGE = {"stream_options": {"include_usage": True}}


@pytest.fixture(autouse=True)
def _a_note_after_each_delta(monkeypatch):
    all_arrived = Job.next_deltas

    async def one(job):
        first, *rest = await all_arrived(job)
        job._arrived[:0] = rest
        return [first]

    monkeypatch.setattr(Job, "next_deltas", one)


def ask(worker, route, notes=b"", spent=0, headers=None, **fields):
    streamed = {"streaming" if route == TOKENS else "stream": True}
    body = json.dumps(worker.body(route, **streamed | fields)).encode()
    headers = {HEADER: f"{len(notes)} {spent}"} | (headers or {})
    return worker.http.post(route, content=body + notes, headers=headers)


def batches(response):
    """The batches of events, and the notes between them."""
    assert HEADER in response.headers, response.text
    parts = re.split(rb":\x1e(.*)\n\n", response.content)
    return parts[::2], parts[1::2]


def by_choice(events):
    """Choices may take their turns in another order, and another cache may hold more."""
    text = re.sub(rb'"(cached|accepted_prediction)_tokens":\d+', b"", b"".join(events))
    choice = re.compile(rb'"choices":\[\{"index":(\d+)|"sequence_index":(\d+)')
    return sorted(text.split(b"\n\n"), key=lambda event: choice.findall(event))


def resumes_halfway(worker, **fields):
    """For a worker in another process, which groups its tokens into events as they come."""

    def said(events):
        chunks = [json.loads(data) for data in re.findall(rb"data: (\{.*)", b"".join(events))]
        text = "".join(c["delta"].get("content", "") for each in chunks for c in each["choices"])
        return text, chunks[-1]["usage"]["total_tokens"]

    events, notes = batches(ask(worker, CHAT, **fields, **USAGE))
    half = (len(notes) + 1) // 2
    assert half
    rest, _ = batches(ask(worker, CHAT, b"".join(notes[:half]), **fields, **USAGE))
    assert said(events[:half] + rest) == said(events)


def resumes_anywhere(worker, route, view=by_choice, **fields):
    events, notes = batches(ask(worker, route, **fields))
    assert len(notes) >= 2
    for cut in range(1, len(notes) + 1):
        rest, _ = batches(ask(worker, route, b"".join(notes[:cut]), **fields))
        assert view(events[:cut] + rest) == view(events), cut
    return b"".join(events).decode()


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"stop": "the end!", **USAGE}),
        (CHAT, {"stop": "the end!", "logprobs": True, "top_logprobs": 2}),
        (LEGACY, {"stop": "the end!", "echo": True, "logprobs": 1, **USAGE}),
        (MESSAGES, {"stop_sequences": ["the end!"]}),
    ],
)
def test_within_a_character_or_a_held_back_stop_string(scripted, route, fields):
    stream = resumes_anywhere(scripted("qwen", PLAIN).says(TEXT), route, **fields)
    assert "😀" in stream
    assert "never" not in stream


@pytest.mark.parametrize("route", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize("family", ["qwen", "split_tags"])
def test_within_reasoning_and_tool_calls(scripted, family, route):
    functions = [tool["function"] for tool in TOOLS]
    schemas = {f["name"]: f["parameters"] or {"type": "object"} for f in functions}
    tools = {
        CHAT: TOOLS,
        MESSAGES: [{"name": name, "input_schema": each} for name, each in schemas.items()],
        RESPONSES: [{"type": "function", **function} for function in functions],
    }
    worker = scripted(family, PLAIN).says([*THOUGHT, written(family, *CALLS)])
    stream = resumes_anywhere(worker, route, tools=tools[route])
    assert len(set(re.findall(r'"(call_\w{24})"', stream))) == 2


@pytest.mark.parametrize("family", ["harmony", "mistral_list", "llama"])
def test_within_a_call_of_each_format(scripted, family):
    worker = scripted(family, PLAIN).says(written(family, CALLS[0]))
    assert '"finish_reason":"tool_calls"' in resumes_anywhere(worker, CHAT, tools=TOOLS, **USAGE)


@pytest.mark.parametrize("family", ["qwen", "split_tags"])
def test_a_thinking_budget_and_a_schema_hold_across_it(scripted, family):
    worker = scripted(family, PLAIN).says(["<think>", "the 😀 thought that has no end".encode()])
    fields = {"thinking_budget": 6, "response_format": schema_format(CITY), "max_tokens": 40}
    assert '"reasoning":"' in resumes_anywhere(worker, CHAT, **fields, **USAGE)


def test_responses_keep_their_logprobs(scripted):
    worker, scored = scripted("qwen", PLAIN).says(TEXT), ["message.output_text.logprobs"]
    assert '"logprob":' in resumes_anywhere(worker, RESPONSES, include=scored)


RANDOM = {"temperature": 2, "max_tokens": 8, "logit_bias": {}, "repetition_penalty": 1.3}


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (LEGACY, {"prompt": ["a", "a"], "n": 2, "ignore_eos": True, **RANDOM, **USAGE}),
        (LEGACY, {"prompt": ["a", "b", "c"], "max_tokens": 0, "echo": True, "logprobs": 0}),
        (CHAT, {"n": 3, "top_p": 0.9, "top_p_decay": 0.9, "ignore_eos": True, **RANDOM, **USAGE}),
        (
            TOKENS,
            {"return_all_generated_tokens": True, "output_config": {"return_log_probs": True}},
        ),
        (TOKENS, {"output_config": {"return_context_logits": True}}),
    ],
)
def test_random_draws_and_several_choices(scripted, route, fields):
    worker = scripted("qwen", PLAIN).says(*[TEXT] * (route == TOKENS))
    resumes_anywhere(worker, route, **fields)


def test_accepted_drafts_are_replayed_as_they_were_grouped(qwen):
    def numbers_and_text(events):
        parsed = [json.loads(data) for data in re.findall(rb"data: (.*)", b"".join(events))]
        assert [event["sequence_number"] for event in parsed] == list(range(len(parsed)))
        return "".join(event.get("delta", "") for event in parsed)

    text = "one, two, three, four, five"
    stream = resumes_anywhere(qwen.says(text), RESPONSES, numbers_and_text, input=text)
    assert stream.count("event: response.output_text.delta") < len(qwen.tokens(text))


def notes_of(tokens):
    return HEAD + b"".join(b"[0,%d]," % token for token in tokens)


@pytest.mark.parametrize("scored", [False, True])
def test_a_long_replay_is_prefilled_in_chunks_and_counted(scripted, scored):
    worker = scripted("qwen", PLAIN).says([b"ab" * 500])
    notes, steps = notes_of(worker.tokens(b"ab" * 450)), worker.runner.steps
    events, _ = batches(ask(worker, CHAT, notes, max_tokens=902, logprobs=scored, **USAGE))
    assert re.findall(rb'"content":"(.*?)"', b"".join(events)) == [b"a", b"b"]
    assert b'"completion_tokens":902' in events[-1]
    assert worker.runner.steps - steps < 10


@pytest.mark.parametrize(
    ("pieces", "fields"),
    [
        ([b"abc"], {"max_tokens": 2}),
        ([b"a" * 2048], {}),
        ([b"abc"], {"stop": "b"}),
        (["a<|im_end|>b"], {}),
        (["<think>", b"abcdef"], {"thinking_budget": 2}),
        ([b"no json"], {"response_format": schema_format(CITY)}),
        ([10**6], {}),
        ([-1], {}),
        ([], {}),
        ([b"a"], {"stream": False}),
        ([b"a"], {"num_beams": 2}),
    ],
)
def test_notes_get_round_no_limit(qwen, pieces, fields):
    response = ask(qwen, CHAT, notes_of(qwen.tokens(*pieces)), **fields)
    assert response.status_code == 400, response.text
    assert qwen.says("Hello").chat()["content"] == "Hello"


def test_the_time_spent_counts_against_the_timeout(qwen):
    assert ask(qwen, CHAT, notes_of([70]), spent=61_000, timeout=60).status_code == 504


def test_a_stored_session_has_no_notes_and_takes_none(qwen):
    created = qwen.json("/v1/sessions")
    session = {"X-Session-Id": created.get("id") or created["session_id"]}
    response = ask(qwen.says("Hello world"), CHAT, headers=session)
    assert (HEADER in response.headers, b"\x1e" in response.content) == (False, False)
    assert ask(qwen, CHAT, notes_of([70]), headers=session).status_code == 400


@pytest.mark.parametrize("value", ["", "1", "x y", "-1 0", "0 -5", "999999 0", "9" * 5000 + " 0"])
def test_a_malformed_header_is_named(qwen, value):
    assert ask(qwen, CHAT, headers={HEADER: value}).json()["error"]["param"] == HEADER


_SPLINTERS = [HEAD, b"[0,70],", b"[1,71,72],", b"[0],", b"[],", b"[", b"]", b",", b";", b"\xff"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(_SPLINTERS) | st.binary(max_size=3), min_size=1), st.booleans())
def test_any_notes_are_followed_or_refused(scripted, splinters, with_head):
    notes = HEAD * with_head + b"".join(splinters)
    response = ask(scripted("qwen"), CHAT, notes, n=2, max_tokens=4)
    assert response.status_code == 400 or response.text.endswith("data: [DONE]\n\n")


def test_a_worker_whose_model_hangs_is_not_live(qwen, monkeypatch):
    entered, release, run = threading.Event(), threading.Event(), qwen.runner.run
    monkeypatch.setattr(
        qwen.runner, "run", lambda rows: (entered.set(), release.wait(), run(rows))[2]
    )
    caller = threading.Thread(target=qwen.post, args=[CHAT])
    caller.start()
    try:
        entered.wait(30)
        assert qwen.http.get("/live").status_code == 200
        monkeypatch.setattr(engine, "_STUCK_SECONDS", 0)
        assert [qwen.http.get(path).status_code for path in ("/live", "/v1/capabilities")] == [
            503
        ] * 2
    finally:
        release.set()
        caller.join()
    eventually(lambda: qwen.http.get("/live").status_code == 200)
