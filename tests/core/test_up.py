"""`inferpool up`, as a new user runs it."""

import signal
import subprocess

import openai
import psutil
import pytest

from tests.support import INFERPOOL, ROOT, eventually, free_port, serving
from tests.worker.tiny import tiny_model


def pool_file(folder, model):
    head = "apiVersion: inferpool.dev/v1alpha1\nkind: InferencePool\nmetadata: {name: chat}\n"
    (folder / "pools.yaml").write_text(f"{head}spec: {{model: '{model}'}}\n")
    return folder / "pools.yaml"


def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def children(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_example_chats_and_embeds_at_one_address_and_ctrl_c_leaves_nothing():
    with serving("up", ROOT / "examples/pools.yaml") as server:
        asked = [{"role": "user", "content": "What is the capital of France?"}]
        chunks = client(server).chat.completions.create(
            model="chat", messages=asked, stream=True, temperature=0, max_tokens=20
        )
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        vectors = client(server).embeddings.create(model="embed", input="Hello.")
        assert len(vectors.data[0].embedding) == 384
        eventually(lambda: f"curl {server.url}/v1/chat/completions" in server.log)
        started = children(server)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
        assert len(started) >= 3
        assert all(map(has_ended, started))


def test_a_dead_worker_is_replaced_and_none_outlives_a_killed_parent(tmp_path):
    tiny_model(tmp_path / "model")
    with serving("up", pool_file(tmp_path, "model")) as server:
        eventually(lambda: "Ctrl-C stops it" in server.log)
        next(child for child in children(server) if "worker" in child.cmdline()).kill()
        reply = client(server).completions.create(model="chat", prompt="Hi", max_tokens=1)
        assert reply.usage.completion_tokens == 1
        assert "killed by signal 9; starting it again" in server.log
        started = children(server)
    eventually(lambda: all(map(has_ended, started)))


@pytest.mark.parametrize(
    ("model", "complaint"), [("missing", "missing"), (".", "'mamba' is not supported")]
)
def test_a_model_that_cannot_be_served_gets_one_line(model, complaint, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    command = [*INFERPOOL, "up", pool_file(tmp_path, model), f"--port={free_port()}"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode
    assert "Traceback" not in ended.stderr
    (line,) = (line for line in ended.stderr.splitlines() if "error" in line)
    assert line.startswith("error: chat: ")
    assert complaint in line
