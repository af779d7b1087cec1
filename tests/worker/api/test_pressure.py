"""A full queue, callers that leave, failures in mid-answer, and shutting down."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anthropic
import openai
import pytest

from tests.support import CHAT_MODEL, eventually, serving
from tests.worker.client import CHAT, HELLO, LEGACY, RESPONSES, TOKENS, Client


@pytest.fixture
def narrow(scripted):
    worker = scripted("qwen", "--max-concurrency", 1, "--max-queue", 2)
    eventually(lambda: not worker.state.in_flight)
    worker.runner.step_seconds = 0.01
    return worker


@contextmanager
def endless_request(worker, stream=False):
    """Its caller hangs up at the end of the block."""
    body = json.dumps(worker.body(CHAT, ignore_eos=True, stream=stream))
    steps = worker.runner.steps
    with socket.create_connection(("127.0.0.1", worker.http.base_url.port)) as caller:
        head = f"POST {CHAT} HTTP/1.1\r\nHost: worker\r\nContent-Length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: worker.runner.steps > steps + 1)
        yield


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_frees_its_slot_within_a_step(narrow, stream):
    with endless_request(narrow, stream):
        pass
    eventually(lambda: not narrow.state.in_flight)
    steps = narrow.runner.steps
    narrow.json(LEGACY, max_tokens=1)
    assert narrow.runner.steps <= steps + 2


def test_the_queue_is_bounded_and_goes_by_priority(narrow):
    def ask(priority):
        narrow.json(TOKENS, priority=priority, sampling_config={"min_tokens": 20})
        finished.append(priority)

    finished = []
    with ThreadPoolExecutor() as pool, endless_request(narrow):
        for count, priority in enumerate((0.1, 0.9), 2):
            pool.submit(ask, priority)
            eventually(lambda count=count: len(narrow.runner.prompts) == count)
        response = narrow.post(CHAT)
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    assert finished == [0.9, 0.1]


def test_a_timeout_counts_the_wait_in_the_queue(narrow):
    with endless_request(narrow):
        assert narrow.refusal(CHAT, 504, timeout=0.05)["code"] == "timeout"


def test_a_failure_in_mid_stream_reaches_each_kind_of_client(qwen):
    qwen.says(["12", -1])
    chat = {"model": "chat", "messages": HELLO, "max_tokens": 9, "stream": True}
    with pytest.raises(openai.APIError, match="not finite"):
        list(qwen.openai().chat.completions.create(**chat))
    with pytest.raises(anthropic.APIError, match="not finite"):
        list(qwen.anthropic().messages.create(**chat))
    assert qwen.events(RESPONSES)[-1]["type"] == "response.failed"
    assert "not finite" in qwen.events(TOKENS)[-1]["responses"][0]["error_msg"]
    assert qwen.refusal(CHAT, 500)["code"] == "non_finite_logits"
    assert qwen.says("Fine").chat()["content"] == "Fine"


def test_a_draining_worker_finishes_its_work_and_exits():
    flags = ["--name", "chat", "--precision", "fp32", "--max-context", 256, "--threads", 1]
    with serving("worker", "--model", CHAT_MODEL, *flags) as server:
        worker = Client(server.url)
        body = worker.body(LEGACY, stream=True, ignore_eos=True, max_tokens=24)
        with worker.http.stream("POST", LEGACY, json=body) as stream:
            server.process.terminate()
            eventually(lambda: worker.http.get("/ready").status_code == 503)
            assert worker.json(TOKENS, max_tokens=1)["shutdown"] is True
            assert stream.read().endswith(b"data: [DONE]\n\n")
        assert server.process.wait(30) == 0
