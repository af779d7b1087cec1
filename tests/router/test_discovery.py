"""Static workers, workers that come and go, and the answers of an API server that are hard to
provoke from a real one."""

import asyncio
import json
import ssl

import pytest
from aiohttp import web

from inferpool.api_server import Login
from inferpool.capabilities import BUILT_IN
from inferpool_router.discovery.cluster import ClusterDiscovery
from inferpool_router.discovery.slices import join_slices, read_slice
from inferpool_router.fleet.fleet import Fleet
from tests.router.harness import IMAGE, TEXT, chat, pool, settings_from, until
from tests.support import free_port


async def test_a_plain_server_offers_its_models_and_every_capability(rig, worker):
    worker.pages = {"/v1/models": {"data": [{"id": "org/plain"}]}}
    worker.url += "/v1/"
    model = (await (await rig.static(worker)).get("/v1/models/org/plain")).json
    assert (model["id"], set(model["capabilities"])) == ("org/plain", BUILT_IN)
    told = await rig.static(worker, flags=["--worker-model", "m", "--worker-capability", "chat"])
    assert (await told.post()).status == 200
    assert (await told.post(chat([IMAGE]))).error == (400, "capability_not_offered")
    assert (await told.get("/v1/models/org/plain")).error == (404, "model_not_found")


async def test_a_static_worker_may_start_after_the_router(rig, worker):
    worker.kill()
    router = await rig.static(worker)
    assert "Connection refused" in (await router.workers("problem"))[0]
    call = router.begin()
    await router.expect_queued(1)
    await worker.start()
    assert (await call).status == 200


async def test_in_front_of_an_engine_the_router_looks_like_a_worker(rig, worker):
    offer = {"models": [{"id": "m", "capabilities": list(TEXT)}], "max_concurrency": 2}
    worker.healthy = False
    front = await rig.static(worker, flags=["--front", json.dumps(offer)], wait=False)
    assert (await front.get("/v1/capabilities")).status == 503
    worker.healthy = True
    await front.expect_status("/ready", 200)
    assert offer.items() <= (await front.get("/v1/capabilities")).json.items()
    assert (await front.post()).headers["x-inferpool-load"] == "0"
    assert (await (await rig.static(front)).post()).worker == front.url


async def test_a_worker_that_leaves_finishes_its_work_and_gets_no_more(rig):
    leaving, staying = await rig.workers(2)
    router = await rig.pools((pool("p"), [leaving]))
    leaving.hold()
    call = router.begin()
    await until(lambda: leaving.running)
    router.set((pool("p"), [staying]))
    assert await router.spread([chat(str(n)) for n in range(8)]) == {staying.url: 8}
    leaving.let_go()
    assert (await call).worker == leaving.url
    await router.expect("name", [staying.url])
    assert leaving.url not in (await router.get("/metrics")).body.decode()


async def test_a_worker_that_leaves_and_rejoins_keeps_its_true_load(rig, worker):
    router = await rig.pools((pool("p"), [worker]))
    worker.hold()
    call = router.begin()
    await until(lambda: worker.running)
    router.set((pool("p"), []))
    router.set((pool("p"), [worker]))
    await router.expect("state", ["ready"])
    assert await router.workers("load") == [1]
    worker.let_go()
    await call
    await router.expect("load", [0])


def endpoint_slice(name, *endpoints, port=8000):
    metadata = {"name": name, "namespace": "ns", "labels": {"inferpool.dev/pool": "p"}}
    items = [
        {"targetRef": {"name": pod}, "addresses": addresses, "conditions": conditions}
        for pod, addresses, conditions in endpoints
    ]
    return {"metadata": metadata, "ports": [{"name": "http", "port": port}], "endpoints": items}


def test_slices_are_joined_and_only_serving_pods_count_once():
    one = endpoint_slice(
        "one",
        ("dual", ["10.0.0.1"], {}),
        ("evicted", [], {"ready": True}),
        ("loading", ["10.0.0.2"], {"ready": False, "serving": False}),
        ("stopping", ["10.0.0.3"], {"ready": True, "serving": True}),
    )
    other = endpoint_slice(
        "other",
        ("dual", ["fd00::1"], {}),
        ("six", ["fd00::2"], {"ready": True}),
        ("stopping", ["fd00::3"], {"serving": True, "terminating": True}),
    )
    endpoints = join_slices(map(read_slice, [other, one]))
    assert {e.name: e.url for e in endpoints} == {
        "dual": "http://10.0.0.1:8000",
        "six": "http://[fd00::2]:8000",
    }


class ApiServer:
    """Lists one object a page. A watch gets whatever the test puts into `events`."""

    def __init__(self):
        self.items = {"inferencepools": [], "endpointslices": []}
        self.events = {kind: asyncio.Queue() for kind in self.items}
        self.watched_from = []

    async def handle(self, request):
        kind = request.path.rpartition("/")[2]
        if "watch" not in request.query:
            page, items = int(request.query.get("continue", 0)), self.items[kind]
            more = str(page + 1) if page + 1 < len(items) else ""
            metadata = {"resourceVersion": "1", "continue": more}
            return web.json_response({"metadata": metadata, "items": items[page : page + 1]})
        self.watched_from.append(request.query["resourceVersion"])
        event = await self.events[kind].get()
        return (
            event
            if isinstance(event, web.Response)
            else web.Response(text=json.dumps(event) + "\n")
        )


@pytest.fixture
async def cluster(rig, worker):
    api, port = ApiServer(), free_port()
    server = web.Server(api.handle, handler_cancellation=True)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
    api.items["inferencepools"] = [
        pool("q", servedNames=["q"]),
        {"metadata": pool("odd")["metadata"]},
        pool("p"),
    ]
    api.items["endpointslices"] = [
        endpoint_slice("s", ("pod", ["127.0.0.1"], {}), port=worker.port)
    ]
    login = Login(
        f"http://127.0.0.1:{port}",
        "ns",
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        lambda: asyncio.sleep(0),
    )
    settings = settings_from()
    router = await rig.router(settings, ClusterDiscovery(Fleet(), settings, login))
    await router.expect("state", ["ready"])
    yield api, router
    listener.close()


async def test_a_list_in_pages_with_an_odd_object(cluster):
    _, router = cluster
    assert [model["id"] for model in (await router.get("/v1/models")).json["data"]] == ["m", "q"]
    assert (await router.post()).worker == "pod"


@pytest.mark.parametrize("as_event", [False, True])
async def test_after_410_a_new_list_replaces_what_was_known(cluster, as_event):
    api, router = cluster
    api.items["endpointslices"] = []
    gone = {"code": 410, "message": "too old resource version"}
    event = {"type": "ERROR", "object": gone} if as_event else web.json_response(gone, status=410)
    api.events["endpointslices"].put_nowait(event)
    await router.expect("name", [])


async def test_a_watch_goes_on_from_its_bookmark_whatever_comes_between(cluster):
    api, router = cluster
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}
    garbage = web.Response(status=502, text="<html>", content_type="application/json")
    for event in (bookmark, garbage, {"not": "an event"}):
        api.events["inferencepools"].put_nowait(event)
    await until(lambda: api.watched_from.count("7") == 3)
    assert (await router.post()).status == 200
    assert await router.metric("discovery_age_seconds") > 0
