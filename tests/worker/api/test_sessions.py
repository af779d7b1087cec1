"""Ids that only group requests, and sessions that hold the conversation."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.worker.client import CHAT, LEGACY, MESSAGES, TOKENS
from tests.worker.samples import TOOLS, tagged


def user(text):
    return [{"role": "user", "content": text}]


def new_session(worker):
    return worker.json("/v1/sessions")["id"]


def test_a_stored_session_through_the_router(smol):
    session, first, second = new_session(smol), user("I am Ada."), user("Who am I?")
    one = smol.json(CHAT, session=session, messages=first, max_tokens=6)
    two = smol.json(CHAT, session=session, messages=second, max_tokens=6)
    whole = smol.json(CHAT, messages=[*first, one["choices"][0]["message"], *second], max_tokens=6)
    assert two["choices"] == whole["choices"]
    assert (two["session_id"], two["session_token_count"]) == (
        session,
        whole["usage"]["total_tokens"],
    )
    assert two["usage"]["prompt_tokens_details"]["cached_tokens"] >= one["usage"]["prompt_tokens"]
    assert "session_id" not in whole
    assert smol.http.delete(f"/v1/sessions/{session}").status_code == 204
    assert smol.refusal(CHAT, 404, session=session)["code"] == "session_not_found"


def test_a_made_up_id_holds_nothing(qwen):
    qwen.json(CHAT, session="mine", messages=user("first"))
    *earlier, finishing, _ = qwen.says("12").events(CHAT, session="mine")
    assert "first" not in qwen.prompt
    assert (finishing["session_id"], "session_id" in earlier[0]) == ("mine", False)
    assert qwen.refusal(CHAT, session="x" * 129)["param"] == "X-Session-Id"


def test_a_failed_turn_changes_nothing(qwen):
    session = new_session(qwen)
    qwen.says(tagged("time", {})).json(CHAT, session=session, tools=TOOLS)
    qwen.refusal(CHAT, session=session, messages=user("lost"), n=2)
    events = qwen.says(["12", -1]).events(CHAT, session=session, messages=user("lost"))
    assert "error" in events[-1]
    qwen.says("Noon").json(MESSAGES, session=session)
    assert "lost" not in qwen.prompt
    assert '<tool_call>{"name": "time"' in qwen.prompt


def test_turns_run_one_after_the_other(qwen):
    session, qwen.runner.step_seconds = new_session(qwen.says("123")), 0.005
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: qwen.json(CHAT, session=session), range(4)))
    assert qwen.prompt.count("123") == 3


@pytest.mark.parametrize(
    ("route", "fields"), [(LEGACY, {}), (TOKENS, {}), (CHAT, {"num_beams": 2})]
)
def test_what_a_stored_session_refuses(qwen, route, fields):
    assert qwen.refusal(route, session=new_session(qwen), **fields)["param"] == "X-Session-Id"


def test_the_least_recently_used_goes_first(scripted):
    worker = scripted("qwen", "--max-sessions", 2)
    used, unused = new_session(worker), new_session(worker)
    worker.json(CHAT, session=used)
    new_session(worker)
    assert [worker.post(CHAT, session=s).status_code for s in (used, unused)] == [200, 404]
