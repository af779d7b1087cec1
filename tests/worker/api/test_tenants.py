"""Keys at the worker's own door, what tenants never share, and how they share the engine."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import anthropic
import openai
import pytest

from inferpool.keys.tenant import Tenant
from inferpool_worker.api import structure
from inferpool_worker.engine.fairness import Turns
from inferpool_worker.engine.kv_cache import Sequence
from inferpool_worker.tenancy import CALLER, TenantThreads
from tests.keys import bearer, write_keys
from tests.support import eventually, serving
from tests.worker.client import CHAT, HELLO, LEGACY, TOKENS, Client

TENANTS = {
    "a": {},
    "b": {},
    "first": {"priority": 1},
    "single": {"maxConcurrency": 1},
    "outsider": {"models": ["other"]},
}
SLOTS, QUEUE = 4, 2


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    return write_keys(tmp_path_factory.mktemp("keys") / "keys.json", **TENANTS)


@pytest.fixture
def worker(scripted, key_file):
    flags = ["--max-concurrency", SLOTS, "--max-queue", QUEUE, "--shared-draft-mib", 1]
    worker = scripted("qwen", "--keys", key_file, "--name", "other", *flags)
    eventually(lambda: not worker.state.in_flight)
    return worker


def client_of(tenant, server):
    client = Client(server.url)
    client.http.headers.update(bearer(tenant))
    return client


@contextmanager
def flooding(worker, tenant, count):
    """Streams that last beyond the block. All are in the engine, running or waiting."""
    worker.runner.step_seconds = 0.02
    client, before = client_of(tenant, worker), len(worker.runner.prompts)
    body = json.dumps(client.body(LEGACY, max_tokens=450, ignore_eos=True)).encode()
    head = (
        f"POST {LEGACY} HTTP/1.1\r\nHost: w\r\nx-api-key: {tenant}\r\nContent-Length: {len(body)}"
    )
    with ExitStack() as stack:
        for _ in range(count):
            caller = socket.create_connection(("127.0.0.1", worker.http.base_url.port))
            stack.enter_context(caller).sendall(f"{head}\r\n\r\n".encode() + body)
        eventually(lambda: len(worker.runner.prompts) == before + count)
        steps = worker.runner.steps
        eventually(lambda: worker.runner.steps > steps + 1)
        yield


def test_only_probes_metrics_and_the_offer_answer_without_a_key(worker):
    for path in ("/live", "/ready", "/health", "/metrics", "/v1/capabilities"):
        assert worker.http.get(path).status_code == 200
    routes = [("GET", "/v1/models"), ("GET", "/nothing"), ("DELETE", "/v1/sessions/x")]
    for method, path in [*routes, ("POST", CHAT), ("POST", "/tokenize"), ("POST", TOKENS)]:
        assert worker.http.request(method, path, headers=bearer("wrong")).status_code == 401
    with pytest.raises(openai.AuthenticationError):
        worker.openai().models.list()
    assert not worker.runner.prompts
    keyed = worker.says("Hi").anthropic().with_options(api_key="a")
    assert keyed.messages.create(model="chat", messages=HELLO, max_tokens=5).content[0].text == "Hi"


def test_a_model_is_refused_by_whatever_field_names_it(worker):
    outsider = client_of("outsider", worker)
    for route in (CHAT, LEGACY, TOKENS, "/v1/sessions"):
        assert outsider.refusal(route, 403)["code"] == "model_not_allowed"
    assert (
        outsider.refusal(CHAT, 403, model="other", adapter="legal")["code"] == "model_not_allowed"
    )
    assert outsider.json(CHAT, model="other")["model"] == "other"
    assert [model["id"] for model in outsider.http.get("/v1/models").json()["data"]] == ["other"]


def test_a_sidecar_passes_on_the_workers_refusals_and_does_not_retry_them(worker):
    with serving("router", "--worker", worker.url) as router, flooding(worker, "single", 1):
        sidecar = Client(router.url)
        assert sidecar.refusal(CHAT, 401)["code"] == "invalid_api_key"
        with pytest.raises(openai.RateLimitError, match="1 requests at once"):
            sidecar.openai().with_options(api_key="single").completions.create(
                **sidecar.body(LEGACY)
            )
        with pytest.raises(anthropic.RateLimitError) as refusal:
            sidecar.anthropic().with_options(api_key="single").messages.create(
                model="chat", messages=HELLO, max_tokens=5
            )
        assert refusal.value.response.headers["x-inferpool-attempts"] == "1"


def test_the_prefix_cache_and_guesses_stay_within_a_tenant(worker):
    def ask(tenant):
        usage = client_of(tenant, worker).json(LEGACY, prompt="A private prompt. " * 5)["usage"]
        guessed = usage["completion_tokens_details"]["accepted_prediction_tokens"]
        return bool(usage["prompt_tokens_details"]["cached_tokens"]), bool(guessed)

    worker.says("0123456789 quick brown foxes jump")
    assert [ask(tenant) for tenant in "abab"] == [(False, False)] * 2 + [(True, True)] * 2


def test_a_session_belongs_to_its_tenant(worker):
    a, b = client_of("a", worker), client_of("b", worker)
    session = a.json("/v1/sessions")["id"]
    assert b.refusal(CHAT, 404, session=session)["code"] == "session_not_found"
    assert b.http.delete(f"/v1/sessions/{session}").status_code == 404
    assert a.post(CHAT, session=session).status_code == 200


def test_a_schema_is_compiled_for_each_tenant(worker):
    form = {"type": "json_schema", "json_schema": {"schema": {"const": "private"}}}
    compiled = []
    for tenant in "aab":
        before = structure._compiled.cache_info().misses
        client_of(tenant, worker).json(CHAT, response_format=form)
        compiled.append(structure._compiled.cache_info().misses > before)
    assert compiled == [True, False, True]


async def test_a_tenant_does_not_wait_for_threads_that_another_keeps_busy():
    threads, go = TenantThreads(), threading.Event()
    CALLER.set(Tenant("a"))
    stuck = [threads.submit(go.wait, 60) for _ in range(40)]
    CALLER.set(Tenant("b"))
    assert threads.submit(go.is_set).result() is False
    go.set()
    assert all(each.result() for each in stuck)


def test_tokens_are_counted_for_each_tenant(worker):
    def counts(tenant):
        lines = dict(line.rsplit(" ", 1) for line in worker.http.get("/metrics").text.splitlines())
        names = (f'inferpool_worker_{k}_tokens_total{{tenant="{tenant}"}}' for k in kinds)
        return [float(lines.get(name, 0)) for name in names]

    kinds = ("prompt", "generated")
    (prompt, generated), others = counts("a"), counts("b")
    usage = client_of("a", worker.says("Hello world")).json(CHAT)["usage"]
    assert counts("a") == [prompt + usage["prompt_tokens"], generated + usage["completion_tokens"]]
    assert counts("b") == others


@pytest.mark.parametrize("tenant", ["b", "first"])
def test_a_flood_fills_the_worker_only_for_its_own_tenant(worker, tenant):
    with flooding(worker, "a", SLOTS + QUEUE):
        assert client_of("a", worker).refusal(CHAT, 429)["code"] == "overloaded"
        assert client_of(tenant, worker).json(LEGACY, max_tokens=2, ignore_eos=True)["choices"]
        assert worker.state.in_flight == SLOTS + QUEUE


def test_short_steps_give_every_sequence_a_turn_in_each_round():
    def behind(missing):
        return [(None, Sequence(None, None, slot=slot), n) for slot, n in enumerate(missing)]

    def slots(entries, steps):
        turns = Turns()
        return [[entry[1].slot for entry in turns.next(entries, 2)] for _ in range(steps)]

    assert slots(behind([1, 9, 1, 1]), 4) == [[0, 2], [3], [1], [0, 2]]
    assert slots(behind([1, 1, 1]), 3) == [[0, 1], [2], [0, 1]]
    assert slots(behind([1, 9]), 2) == [[0, 1], [0, 1]]


def test_answers_that_gave_up_their_slots_come_out_whole(worker):
    text = "".join(f"{number} " for number in range(30))
    worker.says(text).runner.step_seconds = 0.005
    a, b = client_of("a", worker), client_of("b", worker)
    with ThreadPoolExecutor() as threads:
        steps = worker.runner.steps
        flood = threads.submit(a.json, LEGACY, n=SLOTS)
        eventually(lambda: worker.runner.steps > steps + 2)
        replies = [b.json(LEGACY, n=SLOTS), flood.result()]
    assert [choice["text"] for reply in replies for choice in reply["choices"]] == [text] * 8
