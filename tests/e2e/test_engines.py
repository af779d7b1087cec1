"""An outside engine, llama.cpp's server, behind the router in its pod."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e import kube
from tests.e2e.client import CHAT, chat_body
from tests.e2e.kube import kubectl, until
from tests.e2e.pools import Pool

IMAGE = os.environ.get("E2E_LLAMA_IMAGE")


@pytest.mark.skipif(not IMAGE, reason="E2E_LLAMA_IMAGE names no image")
def test_llama_cpp_serves_is_not_reachable_round_its_router_and_drains(cluster, client):
    pool = Pool("llama").apply(
        engine="custom",
        image=IMAGE,
        model="/model.gguf",
        capabilities=["chat", "streaming", "tiny"],
        args=["--model", "$(MODEL)", "--host", "$(HOST)", "--port", "$(PORT)", "--threads", "1"],
    )
    assert "Paris" in client.chat(
        "llama", "What is the capital of France?", max_tokens=20, temperature=0
    )
    (pod,) = until(lambda: kube.items("pods", "-lcapability.inferpool.dev/tiny=true"))
    until(lambda: pool.status.get("capabilities") == ["chat", "streaming", "tiny"])

    address = pod["status"]["podIP"]
    assert client.call(f"http://{address}:8000/slots")["status"] == 404
    assert client.call(f"http://{address}:8000{CHAT}", chat_body("llama"), "")["status"] == 401
    with pytest.raises(kube.Failed, match="Connection refused"):
        client.call(f"http://{address}:8001/health")

    body = chat_body("llama", max_tokens=200, ignore_eos=True)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(client.call, CHAT, body)
        offer = f"http://{address}:8000/v1/capabilities"
        until(lambda: answer.done() or client.call(offer)["json"]["load"]["running"])
        kubectl("delete", "pod", pod["metadata"]["name"])
    assert answer.result()["complete"]
    assert answer.result()["worker"] == pod["metadata"]["name"]
