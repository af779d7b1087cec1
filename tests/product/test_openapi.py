"""The OpenAPI document against the routes, bodies and replies that really are."""

import json

import httpx
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from inferpool_router.metadata.routes import ROUTES
from inferpool_worker.api.app import PROTOCOLS
from scripts import openapi
from tests.product.examples import CAN_SPEAK
from tests.worker.media.files import recording

DOCUMENT = json.loads(openapi.TARGET.read_text())
PATHS = DOCUMENT["paths"]
HELLO = [{"role": "user", "content": "Hello"}]
TOKENS = {"model": "smol", "input_token_ids": [504], "max_tokens": 1}
SOUND = {"model": "voice", "file": "(the recording)"}
BODIES = {
    "/v1/chat/completions": {"model": "smol", "messages": HELLO, "max_tokens": 1, "stop": "."},
    "/v1/completions": {"model": "smol", "prompt": "Hello", "max_tokens": 1},
    "/v1/responses": {"model": "smol", "input": HELLO, "max_output_tokens": 1},
    "/v1/messages": {"model": "smol", "messages": HELLO, "max_tokens": 1},
    "/v1/generate": TOKENS,
    "/generate": TOKENS,
    "/tokenize": {"model": "smol", "prompt": "Hello"},
    "/detokenize": {"model": "smol", "tokens": [504]},
    "/v1/sessions": {"model": "smol"},
    "/v1/embeddings": {"model": "embed", "input": "Hello"},
    "/v1/rerank": {"model": "on-demand", "query": "a", "documents": ["b", {"text": "c"}]},
    "/v1/audio/speech": {"model": "voice", "input": "Hello.", "voice": "alloy"},
    "/v1/audio/transcriptions": SOUND,
    "/v1/audio/translations": SOUND,
}


def validator(schema):
    return Draft202012Validator(schema | {"components": DOCUMENT["components"]})


def check(reply, operation, status="200"):
    described = operation["responses"][status]
    assert status == "default" or reply.status_code == int(status), reply.text
    assert set(described.get("headers", ())) <= set(reply.headers)
    kind = reply.headers["Content-Type"].partition(";")[0]
    content = described["content"].get(kind, described["content"].get(f"{kind.split('/')[0]}/*"))
    assert content is not None, kind
    if "schema" in content:
        validator(content["schema"]).validate(reply.json())


def test_the_committed_document_is_the_generated_one_and_is_valid():
    is_current = openapi.TARGET.read_text() == openapi.document()
    assert is_current, "run `make docs`"
    validate(DOCUMENT)


def test_it_has_each_route_of_the_router_and_of_the_worker():
    relayed = {
        (method, path)
        for path, item in PATHS.items()
        for method in item
        if method != "get" and not path.startswith("/explain/")
    }
    assert {path for method, path in relayed if method == "post"} == set(ROUTES)
    assert relayed == {(r.method.lower(), r.path) for module in PROTOCOLS for r in module.routes}


@pytest.mark.parametrize("path", [path for path, item in PATHS.items() if "post" in item])
def test_a_request_and_its_reply_are_as_described(http, path):
    operation, body = PATHS[path]["post"], BODIES[path.removeprefix("/explain")]
    if body["model"] == "voice" and not CAN_SPEAK:
        pytest.skip("speech needs the program espeak-ng")
    (content,) = operation["requestBody"]["content"].values()
    validator(content["schema"]).validate(body)
    assert not validator(content["schema"]).is_valid(body | {"no_such_field": 1})
    if body is SOUND:
        reply = http.post(path, data={"model": "voice"}, files={"file": recording("question")})
    else:
        reply = http.post(path, json=body)
    check(reply, operation)
    check(http.post(path, content="{"), operation, "default")


@pytest.mark.parametrize("path", [path for path, item in PATHS.items() if "get" in item])
def test_a_page_is_as_described_and_needs_a_key_unless_it_says_otherwise(product, http, path):
    operation, url = PATHS[path]["get"], product.url + path.format(model="smol")
    check(http.get(url), operation)
    assert httpx.get(url).status_code == (200 if operation.get("security") == [] else 401)


def test_a_session_ends_as_described(http):
    session = http.post("/v1/sessions", json={"model": "smol"}).json()["id"]
    status = http.delete(f"/v1/sessions/{session}").status_code
    assert str(status) in PATHS["/v1/sessions/{id}"]["delete"]["responses"]
