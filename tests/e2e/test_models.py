"""Real models in real workers: from the hub, from a claim, and from the shared cache."""

import pytest
import yaml

from tests.e2e import kube
from tests.e2e.hub import CLAIM, HUB_TOKEN, HUB_URL
from tests.e2e.kube import PATIENCE_SECONDS, kubectl, until
from tests.e2e.pools import Pool
from tests.support import EMBEDDING_MODEL, ROOT

GATED_MODEL = "hf://gated/all-MiniLM-L6-v2"
EXAMPLE = ROOT / "examples/pools.yaml"


@pytest.fixture(scope="module", autouse=True)
def shared_cache(release, hub):
    with release.upgraded({"modelCache": {"claimName": CLAIM}}):
        yield


def answers_a_question(client):
    return "Paris" in client.chat(
        "chat", "What is the capital of France?", max_tokens=20, temperature=0
    )


def embeds(client, model):
    reply = client.call("/v1/embeddings", {"model": model, "input": "hello"})
    return len(reply["json"]["data"][0]["embedding"]) == 384


def test_the_example_pools_answer_through_the_router_until_they_are_deleted(cluster, client):
    kubectl("apply", "-f", str(EXAMPLE))
    kubectl("wait", "--for=condition=Ready", "ipool", "--all", f"--timeout={PATIENCE_SECONDS}s")
    assert answers_a_question(client)
    assert embeds(client, "embed")

    chat = Pool("chat")
    status = until(lambda: (status := chat.status).get("capabilities") and status)
    assert {"chat", "streaming"} <= set(status["capabilities"])
    assert len(status["revision"]) == 40
    embedders = kube.items("pods", "-lcapability.inferpool.dev/embedding=true")
    assert kube.names(embedders) == Pool("embed").pod_names()
    header, row = (line.split() for line in kubectl("get", "ipool", "embed").splitlines())
    assert header == ["NAME", "MODEL", "READY", "CAPABILITIES", "STATE", "AGE"]
    assert row[:5] == ["embed", EMBEDDING_MODEL, "1/1", "embedding", "Serving"]

    chat.delete()
    until(lambda: not chat.children("pods,deployments,services,configmaps,pdb"))
    assert client.models() == {"embed"}
    assert client.call("/v1/chat/completions", {"model": "chat"})["status"] == 404


def test_a_second_start_downloads_and_converts_nothing_and_works_offline(cluster, client):
    spec = next(yaml.safe_load_all(EXAMPLE.read_text()))["spec"]
    pool = Pool("chat").apply(**spec)
    pool.reaches("Serving")
    revision = until(lambda: pool.status.get("revision"))
    downloads = client.call(f"{HUB_URL}/control")["json"]["downloads"]
    assert downloads > 0

    for offline in (0, 1):
        try:
            client.call(f"{HUB_URL}/control?offline={offline}")
            kubectl("delete", "pod", *pool.pod_names())
            assert answers_a_question(client)
        finally:
            assert client.call(f"{HUB_URL}/control")["json"]["downloads"] == downloads
        (pod,) = pool.pod_names()
        assert "converting" not in kubectl("logs", pod)
        assert kubectl("exec", pod, "--", "printenv", "INFERPOOL_REVISION").strip() == revision


def test_a_gated_model_needs_the_token_from_a_secret(cluster, client):
    pool = Pool("gated").apply(model=GATED_MODEL)
    pool.reaches("ModelGated")
    kube.apply(kube.resource("Secret", "hub", stringData={"token": HUB_TOKEN}))
    pool.patch(tokenSecret={"name": "hub"})
    assert embeds(client, "gated")


def test_a_model_on_a_claim(cluster, client, hub):
    copy = f"""
import shutil, huggingface_hub
repo, files = {EMBEDDING_MODEL.removeprefix("hf://")!r}, ["*.json", "onnx/model.onnx"]
snapshot = huggingface_hub.snapshot_download(repo, allow_patterns=files)
shutil.copytree(snapshot, "/volume/team/minilm", dirs_exist_ok=True)
"""
    hub.execute("python", "-c", copy)
    Pool("own").apply(model=f"pvc://{CLAIM}/team/minilm").reaches("Serving")
    assert embeds(client, "own")
