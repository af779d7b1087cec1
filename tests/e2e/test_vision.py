"""A text pool and a vision pool behind one name."""

import base64
import io

from PIL import Image

from tests.e2e.client import CHAT
from tests.e2e.kube import kubectl, until
from tests.e2e.pools import Pool
from tests.support import ROOT


def red_square():
    Image.new("RGB", (64, 64), "red").save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def test_a_conversation_moves_to_the_vision_pool_when_an_image_appears(cluster, hub, client):
    kubectl("apply", "-f", str(ROOT / "examples/text-and-vision.yaml"))
    for name in ("text", "vision"):
        Pool(name).reaches("Serving")
    messages = []

    def say(content, pool):
        messages.append({"role": "user", "content": content})
        body = {"model": "assistant", "messages": messages, "temperature": 0, "max_tokens": 12}
        (pod,) = Pool(pool).pod_names()
        # A router may hear of a new worker a moment after the test does.
        reply = until(lambda: pod in ((r := client.call(CHAT, body))["worker"] or "") and r)
        messages.append(reply["json"]["choices"][0]["message"])
        return messages[-1]["content"].lower()

    assert "paris" in say("What is the capital of France?", "text")
    assert "red" in say([red_square(), {"type": "text", "text": "What color is this?"}], "vision")
