"""The webhook, over a real socket."""

import base64
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer

from inferpool_operator.sidecar import webhook
from tests.operator.builders import settings_of

APP = {"containers": [{"name": "app"}]}


@pytest.fixture
async def review():
    sidecar = {"binding": "b", "operatorUrl": "http://operator", "args": ["--namespace=pools"]}
    settings = settings_of(sidecar=sidecar, imagePullSecrets=[{"name": "ours"}])
    async with TestClient(TestServer(webhook.application(settings, settings.sidecar))) as client:

        async def ask(spec, annotations=None):
            pod = {"metadata": {"annotations": annotations}, "spec": spec}
            reply = await client.post("/inject", json={"request": {"uid": "u", "object": pod}})
            return (await reply.json())["response"]

        yield ask


def changes(response):
    patch = json.loads(base64.b64decode(response["patch"]))
    return {step["path"].removeprefix("/spec/"): step["value"] for step in patch}


async def test_the_router_comes_first_keeps_the_rest_and_is_added_once(review):
    spec = APP | {"initContainers": [{"name": "setup"}], "imagePullSecrets": [{"name": "theirs"}]}
    injected = spec | changes(await review(spec))
    assert [each["name"] for each in injected["initContainers"]] == ["inferpool-router", "setup"]
    assert "--namespace=pools" in injected["initContainers"][0]["args"]
    assert injected["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]
    assert changes(await review(injected)) == {}


@pytest.mark.parametrize("port", ["", "http", "80", "70000", "9090 --host=0.0.0.0", "9" * 5000])
async def test_a_bad_port_is_refused_by_name(review, port):
    response = await review(APP, {"inferpool.dev/sidecar-port": port})
    assert not response["allowed"]
    assert "inferpool.dev/sidecar-port" in response["status"]["message"]
