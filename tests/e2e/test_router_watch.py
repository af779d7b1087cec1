"""The router's watch, against the real API server.

The router is a local process with a service account's token. Its workers are local too, and the
tests write their EndpointSlices, so neither the operator nor a node takes part.
"""

import asyncio
import base64
import json
import os
import secrets
import shlex
import signal
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from inferpool.names import API_VERSION, GROUP, KIND, PLURAL, POOL_LABEL
from tests.e2e import kube
from tests.router.harness import TEXT, Client, FakeWorker, chat, until
from tests.support import ROOT, free_port, serving

PATIENCE = 60
RBAC = "rbac.authorization.k8s.io/v1"


def own_address():
    """An EndpointSlice may not hold a loopback address."""
    addresses = (each for card in psutil.net_if_addrs().values() for each in card)
    found = (a.address for a in addresses if a.family.name == "AF_INET")
    return os.environ.get("CLUSTER_NODE_IP") or next(a for a in found if not a.startswith("127."))


class Namespace:
    def __init__(self):
        self.name = f"router-watch-{secrets.token_hex(3)}"
        self.kubectl("create", "namespace", self.name)
        self.kubectl("create", "serviceaccount", "router")

    def kubectl(self, *arguments):
        return kube.kubectl(*arguments, namespace=self.name)

    def apply(self, *objects):
        kube.apply(*objects, namespace=self.name)

    def allow(self, account):
        rules = [
            {"apiGroups": [group], "resources": [kind], "verbs": ["list", "watch"]}
            for group, kind in [(GROUP, PLURAL), ("discovery.k8s.io", "endpointslices")]
        ]
        subjects = [{"kind": "ServiceAccount", "name": "router", "namespace": account.name}]
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "router"}
        self.apply(
            kube.resource("Role", "router", RBAC, rules=rules),
            kube.resource("RoleBinding", "router", RBAC, subjects=subjects, roleRef=role),
        )

    def pool(self, name="m", **spec):
        spec = {"model": "hf://owner/repo", "replicas": 0, **spec}
        self.apply(kube.resource(KIND, name, API_VERSION, spec=spec))

    def slice(self, pod, worker, name=None, **conditions):
        """A slice has one port, and so holds one local worker."""
        endpoint = {"addresses": [own_address()], "targetRef": {"name": pod}}
        endpoints = [{**endpoint, "conditions": conditions}]
        ports = [{"name": "http", "port": worker.port}]
        resource = kube.resource("EndpointSlice", name or pod, "discovery.k8s.io/v1")
        resource["metadata"]["labels"] = {POOL_LABEL: "m"}
        self.apply({**resource, "addressType": "IPv4", "endpoints": endpoints, "ports": ports})


@pytest.fixture(scope="module")
def definition():
    name = f"{PLURAL}.{GROUP}"
    ours = kube.get("crd", name) is None
    if ours:
        kube.kubectl("apply", "--server-side", "-f", str(ROOT / "crds"))
        kube.kubectl("wait", "--for=condition=Established", "crd", name)
    yield
    if ours:
        kube.kubectl("delete", "crd", name)


@pytest.fixture
def namespaces(definition):
    both = Namespace(), Namespace()
    yield both
    kube.kubectl("delete", "namespace", *(each.name for each in both), "--wait=false")


@pytest.fixture
def home(namespaces):
    return namespaces[0]


@pytest.fixture
async def workers():
    started = [await FakeWorker(host=own_address()).start() for _ in range(3)]
    yield started
    for worker in started:
        worker.kill()


@pytest.fixture
async def start_router(home, tmp_path):
    config = json.loads(kube.kubectl("config", "view", "--minify", "--flatten", "-ojson"))
    cluster = config["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    (tmp_path / "token").write_text(home.kubectl("create", "token", "router"))
    (tmp_path / "namespace").write_text(home.name)
    server = urlsplit(cluster["server"])
    env = {name: value for name, value in os.environ.items() if name != "KUBECONFIG"}
    env["KUBERNETES_SERVICE_HOST"] = server.hostname
    env["KUBERNETES_SERVICE_PORT"] = str(server.port or 443)
    router = Client(free_port())

    def start(*flags):
        flags = ["--service-account-dir", tmp_path, *flags]
        process = serving("router", *flags, port=router.port, env=env, wait_for="/live")
        router.process = stack.enter_context(process).process
        return router

    with ExitStack() as stack:
        yield start
    await router.session.close()


async def test_it_is_ready_after_the_first_list_and_says_what_keeps_it(home, start_router):
    home.pool(capabilities=TEXT)
    router = start_router()

    async def says_forbidden():
        return "forbidden" in (await router.get("/ready")).message

    await until(says_forbidden, PATIENCE)
    home.allow(home)
    await router.expect_status("/ready", 200, PATIENCE)
    assert (await router.get("/v1/models/m")).json["capabilities"] == list(TEXT)


async def test_routing_follows_pools_and_slices(home, workers, start_router):
    one, two, _ = workers
    home.allow(home)
    home.pool()
    router = start_router()
    await router.expect_status("/ready", 200, PATIENCE)
    one.hold()
    held = router.begin()
    await router.expect_queued(1)
    home.slice("one", one)
    await until(lambda: one.running, PATIENCE)

    home.slice("one", one, serving=True, terminating=True)
    home.slice("two", two)
    home.slice("two", two, name="two-again")
    await router.expect("state", ["draining", "ready"], PATIENCE)
    assert await router.spread([chat(str(n)) for n in range(10)]) == {"two": 10}
    one.let_go()
    assert (await held).worker == "one"
    await router.expect("name", ["two"], PATIENCE)

    home.kubectl("delete", f"{PLURAL}.{GROUP}", "m")
    await router.expect_status("/v1/models/m", 404, PATIENCE)
    assert (await router.post()).error == (404, "model_not_found")


async def test_among_several_namespaces_the_first_claim_owns_a_name(
    namespaces, workers, start_router
):
    home, other = namespaces
    for namespace, worker in zip((other, home), workers, strict=False):
        namespace.allow(home)
        namespace.pool()
        namespace.slice(namespace.name, worker)
        await asyncio.sleep(1.1)  # creation times are in whole seconds
    router = start_router("--namespace", home.name, "--namespace", other.name)
    await router.expect("state", ["ready", "ready"], PATIENCE)
    assert await router.spread([chat(str(n)) for n in range(10)]) == {other.name: 10}


async def test_a_restart_of_the_api_server_loses_no_request_and_no_change(
    home, workers, start_router
):
    if not (command := os.environ.get("E2E_RESTART_API_SERVER")):
        pytest.skip("E2E_RESTART_API_SERVER names no command")
    home.allow(home)
    home.pool()
    home.slice("old", workers[0])
    router = start_router()
    await router.expect("state", ["ready"], PATIENCE)

    restart = asyncio.create_task(asyncio.to_thread(kube.run, *shlex.split(command)))
    await until(lambda: router.metric("discovery_age_seconds"), PATIENCE)
    assert (await router.get("/ready")).status == 200
    assert (await router.post()).worker == "old"

    # Frozen, it is sure to miss what happens before it has a watch again.
    router.process.send_signal(signal.SIGSTOP)
    await restart
    home.kubectl("delete", "endpointslice", "old")
    home.slice("new", workers[1])
    router.process.send_signal(signal.SIGCONT)
    await router.expect("name", ["new"], PATIENCE)
    assert (await router.post()).worker == "new"

    home.slice("later", workers[2])
    await router.expect("name", ["new", "later"], PATIENCE)

    async def current():
        return not await router.metric("discovery_age_seconds")

    await until(current, PATIENCE)
