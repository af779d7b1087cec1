"""The router in front of a server that we did not write: llama.cpp's, as a static worker."""

import os
import subprocess
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support import answers, eventually, free_port, serving

# A folder made by llama_cpp/prepare.py.
CONTEXT = os.environ.get("E2E_LLAMA_CONTEXT")
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ASK = {"model": "smol", "messages": QUESTION, "max_tokens": 20}

pytestmark = pytest.mark.skipif(not CONTEXT, reason="E2E_LLAMA_CONTEXT names no folder")


@pytest.fixture(scope="module")
def router_url():
    folder, port = Path(CONTEXT), free_port()
    command = [folder / "server/llama-server", "--model", folder / "model.gguf", "--alias", "smol"]
    command += f"--port {port} --threads 1 --ubatch-size 16 --ctx-size 2048 --temp 0".split()
    env = {**os.environ, "LD_LIBRARY_PATH": str(folder / "server")}
    with subprocess.Popen(command, env=env) as llama:
        try:
            with serving("router", "--worker", f"http://127.0.0.1:{port}") as router:
                eventually(lambda: answers(router.url + "/v1/models/smol"))
                yield router.url
        finally:
            llama.kill()


def test_the_openai_sdk_gets_the_same_answer_streamed_and_whole(router_url):
    client = openai.OpenAI(base_url=router_url + "/v1", api_key="none", max_retries=0)
    whole = client.chat.completions.create(**ASK).choices[0].message.content
    stream = client.chat.completions.create(**ASK, stream=True)
    assert "Paris" in whole
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == whole


def test_the_anthropic_sdk_streams(router_url):
    client = anthropic.Anthropic(base_url=router_url, api_key="none", max_retries=0)
    with client.messages.stream(**ASK) as stream:
        assert "Paris" in stream.get_final_text()


def test_its_other_routes_stay_hidden(router_url):
    assert not answers(router_url + "/slots")
