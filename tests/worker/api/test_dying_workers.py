"""Real worker processes are killed or frozen in mid-stream, behind a real router."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.support import CHAT_MODEL, eventually, serving
from tests.worker.client import Client
from tests.worker.samples import schema_format

STORY = [{"role": "user", "content": "Write a long story about a lighthouse."}]
TITLES = {"type": "array", "items": {"type": "string", "maxLength": 24}, "minItems": 5}


@pytest.fixture
def doomed(smol_worker):
    """A client of a router, and the second of its two workers, which gets the next stream."""
    flags = ["--name", "chat", "--precision", "fp32", "--max-context", 2048, "--threads", 1]
    with ExitStack() as stack:
        worker = stack.enter_context(serving("worker", "--model", CHAT_MODEL, *flags))
        urls = (f"--worker={each.url}" for each in (smol_worker, worker))
        router = stack.enter_context(serving("router", *urls, "--policy=round_robin"))
        client = Client(router.url)
        eventually(
            lambda: client.post("/tokenize", prompt="a").headers["x-inferpool-worker"] != worker.url
        )
        yield client, worker.process


def interruptions(client):
    lines = client.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if 'reason="interrupted"' in line)


def test_a_killed_worker_changes_nothing_in_a_sampled_answer(doomed, smol):
    client, process = doomed
    fields = {"messages": STORY, "max_tokens": 50, "temperature": 0.9, "seed": 7}
    fields["response_format"] = schema_format(TITLES)
    expected, chunks = smol.openai().chat.completions.create(model="chat", **fields), []
    for chunk in client.openai().chat.completions.create(
        model="chat", stream=True, stream_options={"include_usage": True}, **fields
    ):
        chunks.append(chunk)
        if len(chunks) == 3:
            process.kill()
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    assert text == expected.choices[0].message.content
    assert len({(chunk.id, chunk.created) for chunk in chunks}) == 1
    assert chunks[-1].usage.total_tokens == expected.usage.total_tokens
    assert interruptions(client) == 1


def test_a_frozen_worker_is_noticed(doomed, smol):
    client, process = doomed
    fields = {
        "model": "chat",
        "messages": STORY,
        "max_tokens": 50,
        "extra_body": {"temperature": 0},
    }
    with client.anthropic().messages.stream(**fields) as stream:
        next(stream.text_stream)
        os.kill(process.pid, signal.SIGSTOP)
        expected = smol.anthropic().messages.create(**fields)
        message = stream.get_final_message()
    assert message.content[0].text == expected.content[0].text
    assert message.usage.output_tokens == expected.usage.output_tokens
    assert interruptions(client) == 1
