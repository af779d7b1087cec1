"""Whatever a caller sends or a model says, the answer comes, and it is never a 500."""

import asyncio
import gzip
import json
import socket
from unittest.mock import patch

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferpool import slow_callers
from inferpool.errors import ApiError
from inferpool_router.metadata.multipart import read_multipart
from inferpool_router.metadata.routes import ROUTES
from inferpool_worker.api import json_size
from inferpool_worker.api.form import read_form
from inferpool_worker.api.state import BODY
from inferpool_worker.schema import Body
from tests.support import eventually
from tests.worker.client import CHAT, HELLO, LEGACY, MESSAGES, RESPONSES, TOKENS
from tests.worker.samples import TOOLS
from tests.worker.scripted.families import FAMILIES


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def test_a_compressed_body_stops_expanding_at_the_limit(qwen):
    body = gzip.compress(b" " * (40 << 20), 1)
    response = qwen.http.post(CHAT, content=body, headers={"Content-Encoding": "gzip"})
    assert response.status_code == 413
    assert not qwen.state.body_bytes


def test_a_compressed_body_is_read_or_its_fault_is_named(qwen):
    def post(body, encoding):
        return qwen.http.post(CHAT, content=body, headers={"Content-Encoding": encoding})

    body = gzip.compress(json.dumps(qwen.body(CHAT)).encode())
    assert post(body, "gzip").status_code == 200
    assert "cut short" in post(body[:-9], "gzip").json()["error"]["message"]
    assert post(body, "br").json()["error"]["code"] == "unsupported_encoding"
    eventually(lambda: not qwen.state.body_bytes)


def test_a_body_that_stalls_gives_up_its_place(qwen, monkeypatch):
    monkeypatch.setattr(slow_callers, "SEND_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", qwen.http.base_url.port), timeout=30) as caller:
        caller.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: w\r\nContent-Length: 99\r\n\r\n{{".encode())
        assert b" 408 " in caller.recv(100)
    eventually(lambda: not qwen.state.in_flight)


@pytest.mark.parametrize("stops", ["sending", "reading"])
def test_a_caller_that_stalls_loses_its_connection(qwen, monkeypatch, stops):
    monkeypatch.setattr(slow_callers, "SEND_SECONDS", 0.2)
    wordy = {"logit_bias": {"70": 100}, "logprobs": True, "top_logprobs": 20, "max_tokens": 900}
    body = json.dumps(qwen.body(CHAT, stream=True, enable_thinking=False, **wordy))
    sent = f"POST {CHAT} HTTP/1.1\r\nHost: w\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    with socket.socket() as caller:
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        caller.connect(("127.0.0.1", qwen.http.base_url.port))
        caller.sendall(sent if stops == "reading" else sent[:30])

        def is_connected():
            theirs = (each.raddr for each in psutil.Process().net_connections())
            return caller.getsockname() in theirs

        eventually(is_connected)
        sweep = asyncio.run_coroutine_threadsafe(
            slow_callers.drop_stalled(qwen.server, 0.2), qwen.loop
        )
        eventually(lambda: not is_connected() and not qwen.state.in_flight)
        sweep.cancel()


def doubling(depth):
    """A few kilobytes that stand for 2**depth alternatives."""
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(depth)}
    either = {"anyOf": [{"minLength": 1}, {"maxLength": 9}]}
    return {"$defs": steps | {f"d{depth}": either}, "$ref": "#/$defs/d0"}


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


HUGE_SCHEMAS = {
    "long": lambda: {"enum": [f"{n:030}" for n in range(40_000)]},
    "deep": lambda: nested(400),
    "doubling": lambda: doubling(40),
    "loop": lambda: {"$ref": "#"},
    "items": lambda: {"type": "array", "minItems": 10**9},
    "pattern": lambda: {"type": "string", "pattern": "^((a{1000}){1000}){1000}$"},
    "multiple": lambda: {"type": "integer", "multipleOf": 999_983},
    "constant": lambda: {"const": 'a"' * 300_000},
    "length": lambda: {"type": "string", "minLength": 2**40},
}


@pytest.mark.parametrize("name", HUGE_SCHEMAS)
def test_a_huge_schema_is_refused_or_cheap(qwen, name):
    response = qwen.post(CHAT, max_tokens=4, **with_schema(HUGE_SCHEMAS[name]()))
    assert response.status_code in (200, 400), response.text


def chain(length):
    links = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(length)}
    return {"$defs": links | {f"{length}": {"const": 1}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    "schema",
    [chain(20_000), {"allOf": [{"pattern": f"[ab]*a[ab]{{{n}}}$"} for n in range(20, 60)]}],
    ids=["stack", "time"],
)
def test_a_schema_that_would_crash_or_hang_the_compiler_is_refused(qwen, schema):
    refusal = qwen.refusal(CHAT, **with_schema(schema | {"type": "string"}))
    assert (refusal["param"], "to compile" in refusal["message"]) == ("response_format", True)


def test_large_schemas_and_patterns_within_the_limits_are_enforced(qwen):
    def answer(schema):
        return json.loads(qwen.chat(enable_thinking=False, **with_schema(schema))["content"])

    assert answer(chain(100)) == 1
    assert answer({"type": "string", "pattern": "^(ab){3}$"}) == "ababab"
    assert answer({"enum": list(range(20_000))}) < 20_000


FORM_PIECES = [
    *(b"--b", b"--b--", b"\r\n", b"\r\n\r\n", b"\n", b"\xff\x00", b'"', b"\\", b";", b"true"),
    *(b"Content-Disposition: form-data", b'; name="model"', b"; name=stream", b"; name*0*=x'"),
    *(b"; name*=utf-8''%ff", b"; name*=a", b"; name*1=b", b'; filename="f"', b"=?utf-8?q?x?="),
]
PART = b"\r\n--b\r\nContent-Disposition: form-data%b\r\n\r\n%b\r\n--b--"
noise = st.lists(st.sampled_from(FORM_PIECES), max_size=12).map(b"".join)
boundaries = st.sampled_from(
    ["b", '"b"', "", '"', "é", "b; boundary*=x''y", "b; boundary*0=b; boundary*=b"]
)


@settings(max_examples=600)
@given(noise | st.tuples(noise, noise).map(PART.__mod__), boundaries)
def test_any_form_is_read_or_refused_by_worker_and_router(body, boundary):
    class Request(dict):
        pass

    kind = f"multipart/form-data; boundary={boundary}"
    request = Request({BODY: bytearray(body)})
    request.headers = {"Content-Type": kind}
    for read in (
        lambda: read_form(request),
        lambda: read_multipart(body, ROUTES["/v1/audio/transcriptions"], kind.encode()),
    ):
        try:
            read()
        except ApiError as error:
            assert error.status == 400  # noqa: PT017


SAID = ["Hi", " ", "\n", "{", "}", '{"', "[", '"', "\\", "name", '":', "analysis", "final"]
SAID += ["commentary", " to=functions.", TOOLS[0]["function"]["name"], b"\xf0\x9f", b"\xff"]


@pytest.mark.parametrize("family", ["qwen", "llama", "mistral", "mistral_list", "harmony"])
def test_any_output_gives_a_whole_answer_streamed_or_not(scripted, family):
    worker, markers = scripted(family), FAMILIES[family]
    tokens = [worker.vocabulary.find(marker) for marker in markers.special + markers.plain]

    @settings(max_examples=30)
    @given(st.lists(st.sampled_from(SAID + tokens * 2), max_size=14), st.booleans())
    def check(pieces, with_tools):
        worker.says(pieces)
        worker.chat(max_tokens=24, **({"tools": TOOLS} if with_tools else {}))
        assert worker.events(MESSAGES, max_tokens=24)[-1]["type"] == "message_stop"

    check()


CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "ok"}]}
RICH_BODIES = {
    CHAT: {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
        ],
        "tools": TOOLS[:1],
        "tool_choice": "auto",
        "logit_bias": {"70": 1},
        "max_tokens": 2,
    },
    LEGACY: {"prompt": [[70, 71]], "echo": True, "logprobs": 1, "stop": ["x"], "max_tokens": 2},
    MESSAGES: {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            *HELLO,
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [RESULT]},
        ],
        "tools": [{"name": "f", "input_schema": {"type": "object"}}],
        "max_tokens": 2,
    },
    RESPONSES: {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "ok"},
        ],
        "text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}},
        "max_output_tokens": 2,
    },
    TOKENS: {"input_token_ids": [70], "sampling_config": {"top_k": 2, "seed": 1}, "max_tokens": 2},
}
ODD_VALUES = [None, True, -1, 0, 2**63, 1e308, "", "\0", "[", "text", [], [[]], {}, {"type": []}]


def places(value):
    """Every container and key in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("route", RICH_BODIES)
def test_any_odd_value_anywhere_in_a_request_is_served_or_refused(qwen, route):
    body = json.loads(json.dumps(qwen.body(route, **RICH_BODIES[route])))
    assert qwen.http.post(route, json=body).status_code == 200
    for container, key in places(body):
        proper = container[key]
        for container[key] in ODD_VALUES:
            response = qwen.http.post(route, json=body)
            assert response.status_code in (200, 400, 404), (key, container[key], response.text)
        container[key] = proper


def counted(value):
    """Its strings, arrays and objects."""
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(counted, value.values()))
    return 1 + sum(map(counted, value)) if isinstance(value, list) else isinstance(value, str)


marks = st.text('"\\[{,é\n')
json_values = st.recursive(marks | st.integers(), lambda v: st.lists(v) | st.dictionaries(marks, v))


@given(json_values)
def test_json_is_counted_exactly_whatever_its_strings_hold(value):
    text = json.dumps(value).encode()
    with patch.object(json_size, "MOST_ITEMS", 2 * counted(value)):
        json_size.check_json_size([text, text], "it")
        with pytest.raises(ApiError, match="strings, arrays and objects"):
            json_size.check_json_size([text, text, b"[]"], "it")


def test_too_many_values_are_refused_before_they_are_parsed(qwen):
    crowd = [{}] * 130_000
    call = CALL | {"function": {"name": "f", "arguments": json.dumps(crowd)}}
    history = [*HELLO, {"role": "assistant", "tool_calls": [call, call]}]
    assert "in the body" in qwen.refusal(CHAT, 413, messages=crowd * 2)["message"]
    assert "tool calls" in qwen.refusal(CHAT, 413, messages=history)["message"]
    assert "2,000,000 values" in qwen.refusal(LEGACY, 413, prompt=[0] * 2_000_001)["message"]
    assert "256 fields" in qwen.refusal(CHAT, **{f"f{n}": 0 for n in range(300)})["message"]
    assert qwen.json(CHAT, user=json.dumps(crowd * 2), max_tokens=1)


def test_every_list_in_a_request_stops_at_its_first_bad_item():
    def family(model):
        return [model, *(kin for child in model.__subclasses__() for kin in family(child))]

    for model in family(Body):
        model.model_rebuild()
        for schema, key in places(model.__pydantic_core_schema__):
            if key == "items_schema":
                assert schema.get("fail_fast"), model
