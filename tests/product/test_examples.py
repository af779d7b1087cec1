"""Each example does what its comment says. Those that need a cluster are also in tests/e2e."""

import base64
import io
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.product.examples import CAN_SPEAK, EXAMPLES
from tests.worker.media.files import disc, recording

CHAT = "/v1/chat/completions"


def ask(http, model, content="Say hello.", headers=None, **fields):
    body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 1}
    return http.post(CHAT, json=body | fields, headers=headers)


def pool_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-inferpool-pool"]


@pytest.mark.parametrize("model", ["smol", "chat"])
def test_one_model(http, model):
    reply = ask(http, model, "What is the capital of France?", max_tokens=12, temperature=0)
    assert "Paris" in reply.json()["choices"][0]["message"]["content"]


def test_text_and_vision_share_a_name(http):
    disc("red").save(file := io.BytesIO(), "png")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    picture = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
    assert pool_of(ask(http, "assistant")) == "text"
    assert pool_of(ask(http, "assistant", [picture])) == "vision"


@pytest.mark.skipif(not CAN_SPEAK, reason="speech needs the program espeak-ng")
def test_voice_chat(http):
    sound = {"data": base64.b64encode(recording("question")).decode(), "format": "opus"}
    aloud = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
    question = [{"type": "input_audio", "input_audio": sound}]
    reply = ask(http, "voice", question, max_tokens=12, temperature=0, **aloud)
    audio = reply.json()["choices"][0]["message"]["audio"]
    assert "Paris" in audio["transcript"]
    assert base64.b64decode(audio["data"]).startswith(b"RIFF")


def test_a_pool_that_would_sleep_runs_one_worker_here(http):
    body = {"model": "on-demand", "query": "pets", "documents": ["tax law", "a cat is a pet"]}
    assert http.post("/v1/rerank", json=body).json()["results"][0]["index"] == 1


def test_the_canary_gets_a_tenth_of_the_conversations_and_keeps_them(http):
    def pool_for(conversation):
        headers = {"X-Session-Id": f"conversation-{conversation}"}
        return pool_of(
            http.post("/tokenize", json={"model": "writer", "prompt": "Hi"}, headers=headers)
        )

    pools = list(map(pool_for, range(200)))
    assert 8 <= Counter(pools)["writer-canary"] <= 35
    assert pools[:50] == list(map(pool_for, range(50)))


def test_each_adapter_answers_in_its_own_way_from_one_pool(http):
    replies = [ask(http, m, logprobs=True, temperature=0) for m in ("base", "legal", "support")]
    assert set(map(pool_of, replies)) == {"base"}
    assert len({r.json()["choices"][0]["logprobs"]["content"][0]["logprob"] for r in replies}) == 3


def test_tenants_have_their_limits(client_of):
    helpdesk, nightly = client_of("helpdesk"), client_of("nightly")
    assert [model["id"] for model in helpdesk.get("/v1/models").json()["data"]] == ["shared"]
    assert ask(helpdesk, "smol").status_code == 403

    def statuses(client):
        with ThreadPoolExecutor(4) as threads:
            length = {"min_tokens": 32, "max_tokens": 32}  # so that they overlap
            calls = [threads.submit(ask, client, "shared", **length) for _ in range(4)]
            return {call.result().status_code for call in calls}

    assert statuses(nightly) == {200, 429}
    assert statuses(helpdesk) == {200}


def test_the_sidecar_application_gets_its_answer_from_a_router(product, keys):
    job = yaml.safe_load((EXAMPLES / "sidecar-app.yaml").read_text())
    (app,) = job["spec"]["template"]["spec"]["containers"]
    env = {"OPENAI_BASE_URL": f"{product.url}/v1", "OPENAI_API_KEY": keys["admin"]}
    assert env.keys() == {variable["name"] for variable in app["env"]}
    command = [sys.executable, *app["command"][1:], *app["args"]]
    assert subprocess.check_output(command, env=env, text=True).strip()
