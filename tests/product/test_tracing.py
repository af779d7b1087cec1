import subprocess
import sys

from tests.product.collector import Collector
from tests.router.harness import answering, pool, until
from tests.support import eventually

CALLER = "b" * 16


def parent(trace_id, sampled="01"):
    return {"traceparent": f"00-{trace_id}-{CALLER}-{sampled}"}


def test_one_trace_runs_from_the_caller_through_the_router_to_the_worker(http, collector, keys):
    messages = [{"role": "user", "content": "A confidential question"}]
    body = {"model": "smol", "messages": messages, "max_tokens": 3, "min_tokens": 3, "stream": True}
    reply = http.post("/v1/chat/completions", json=body, headers=parent("a" * 32))
    child_of = {span.parent: span for span in eventually(lambda: collector.trace("a" * 32, 3))}
    request = child_of[CALLER]
    attempt = child_of[request.id]
    work = child_of[attempt.id]

    assert [(span.service, span.name) for span in (request, attempt, work)] == [
        ("inferpool-router", "POST /v1/chat/completions"),
        ("inferpool-router", "attempt"),
        ("inferpool-worker", "POST /v1/chat/completions"),
    ]
    for span in (request, work):
        assert span.attributes["inferpool.request_id"] == reply.headers["x-request-id"]
        assert span.attributes["inferpool.tenant"] == "admin"
        assert span.attributes["http.response.status_code"] == 200
    assert attempt.attributes["inferpool.worker"] == reply.headers["x-inferpool-worker"]
    assert work.attributes["gen_ai.usage.output_tokens"] == 3
    assert work.events == ["first byte"]
    assert b"confidential" not in collector.received
    assert keys["admin"].encode() not in collector.received


def test_a_session_id_is_in_no_span(http, collector):
    session = http.post("/v1/sessions", json={"model": "smol"}).json()["id"]
    assert http.delete(f"/v1/sessions/{session}", headers=parent("c" * 32)).status_code == 204
    eventually(lambda: collector.trace("c" * 32, 3))
    assert session.encode() not in collector.received


async def test_waiting_and_each_attempt_have_a_span(rig):
    worker = await rig.worker(max_concurrency=1)

    async def fails_once(request):
        worker.handler = answering(200)
        return await answering(503)(request)

    with Collector() as collector:
        flags = ["--otlp-endpoint", collector.url]
        router = await rig.pools((pool("p"), [worker]), flags=flags)
        assert (await router.post(headers=parent("d" * 32, sampled="00"))).status == 200
        assert (await router.post(headers={"traceparent": "nonsense"})).status == 200
        worker.handler = fails_once
        headers = parent("e" * 32) | {"tracestate": "ours=1"}
        assert (await router.post(headers=headers)).status == 200
        spans = await until(lambda: collector.trace("e" * 32, 4))

    steps = [(span.name, span.attributes.get("inferpool.outcome"), span.failed) for span in spans]
    assert steps == [
        ("attempt", "unavailable", True),
        ("queue", None, False),
        ("attempt", "delivered", False),
        ("POST /v1/chat/completions", None, False),
    ]
    sent = worker.seen[-1].headers
    assert sent.getall("traceparent") == [f"00-{'e' * 32}-{spans[2].id}-01"]
    assert sent.getall("tracestate") == ["ours=1"]
    assert not collector.trace("d" * 32, 1)


def test_without_the_flag_nothing_of_it_is_imported():
    code = (
        "import sys, inferpool.cli, inferpool_router.main, inferpool_worker.main;"
        "print([name for name in sys.modules if name.startswith('opentelemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_without_the_extra_the_flag_names_it():
    code = "import sys, inferpool.cli; sys.modules['opentelemetry'] = None; inferpool.cli.main()"
    command = [sys.executable, "-c", code, "router", "--otlp-endpoint=http://127.0.0.1:1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == "error: --otlp-endpoint needs the extra inferpool[tracing]\n"
