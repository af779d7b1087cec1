"""Applications in another namespace than the pools, with a router of their own."""

import json
import re

import pytest
import yaml

from tests.e2e import kube
from tests.e2e.client import CHAT, Client, chat_body
from tests.e2e.kube import APPS, CONTROL_IMAGE, NAMESPACE, kubectl, resource, until
from tests.e2e.pools import Pool, delete_all_pools
from tests.support import ROOT

LABEL = {"inferpool.dev/sidecar": "true"}


def labelled_pod(name, annotations=None, **spec):
    pod = resource("Pod", name, spec=kube.application(**spec))
    pod["metadata"] |= {"labels": LABEL, "annotations": annotations or {}}
    return pod


def rights(account):
    user = f"--as=system:serviceaccount:{APPS}:{account}"
    return {" ".join(row.split()) for row in kubectl("auth", "can-i", "--list", user).splitlines()}


@pytest.fixture(scope="module")
def sleeper(release):
    yield Pool("sleeper").apply_stand_in(autoscaling={"idleSeconds": 1})
    delete_all_pools()
    kubectl(
        "delete",
        "pod/by-hand",
        "pod/moved",
        "job/ask",
        "--ignore-not-found",
        "--now",
        namespace=APPS,
    )


def test_a_job_with_no_token_of_its_own_wakes_a_pool_and_completes(sleeper):
    sleeper.reaches("Sleeping")
    url, body = f"http://localhost:8080{CHAT}", json.dumps(chat_body("sleeper"))
    spec = kube.application(
        ["python", "/scripts/client.py", "call", url, body],  # asks once, as soon as it starts
        automountServiceAccountToken=False,
        restartPolicy="Never",
    )
    template = {"metadata": {"labels": LABEL}, "spec": spec}
    job = resource("Job", "ask", "batch/v1", spec={"backoffLimit": 0, "template": template})
    kube.apply(job, namespace=APPS)
    until(lambda: kube.condition(kube.get("job", "ask", APPS), "Complete"))
    assert json.loads(kubectl("logs", "job/ask", "-c", "app", namespace=APPS))["text"] == "w0 w1 "
    (pod,) = kube.items("pods", "-ljob-name=ask", namespace=APPS)
    assert [mount["name"] for mount in pod["spec"]["containers"][0]["volumeMounts"]] == ["scripts"]


def test_the_example_job_gets_its_answer(sleeper, release):
    job = yaml.safe_load((ROOT / "examples/sidecar-app.yaml").read_text())
    (app,) = job["spec"]["template"]["spec"]["containers"]
    app |= {"image": CONTROL_IMAGE, "args": [app["args"][0].replace('"smol"', '"sleeper"')]}
    kube.apply(resource("Secret", "greeter", stringData={"key": release.key}), job, namespace=APPS)
    try:
        until(lambda: kube.condition(kube.get("job", "greeter", APPS), "Complete"))
        assert kubectl("logs", "job/greeter", "-c", "app", namespace=APPS).startswith("w0 w1 ")
    finally:
        kubectl("delete", "job,secret", "greeter", namespace=APPS)


def test_ports_and_access(sleeper, client):
    kube.apply(resource("ServiceAccount", "moved"), namespace=APPS)
    before = rights("moved")
    pod = labelled_pod("moved", {"inferpool.dev/sidecar-port": "9090"}, serviceAccountName="moved")
    kube.apply(pod, namespace=APPS)
    kube.wait_for_pod("moved", APPS)
    assert Client("moved", "http://localhost:9090").chat("sleeper") == "w0 w1 "
    assert rights("moved") - before == {
        "endpointslices.discovery.k8s.io [] [] [list watch]",
        "inferencepools.inferpool.dev [] [] [list watch]",
    }

    address = kube.get("pod", "moved", APPS)["status"]["podIP"]
    assert "inferpool_" in client.call(f"http://{address}:18080/metrics")["text"]
    assert client.call(f"http://{address}:18080/v1/models")["status"] == 404
    with pytest.raises(kube.Failed, match="Connection refused"):
        client.call(f"http://{address}:9090/v1/models")

    kubectl("delete", "pod/moved", namespace=APPS)
    until(lambda: rights("moved") == before)


def test_the_hand_written_sidecar_of_the_manual(sleeper):
    text = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/sidecar.md").read_text(), re.S)[-1]
    text = re.sub(r"(namespace: |namespace=|\.)inferpool(?=[}\s.-])", rf"\1{NAMESPACE}", text)
    text = text.replace("namespace: shop", f"namespace: {APPS}")
    account, binding, pod = yaml.safe_load_all(
        text.replace("inferpool-control:0.1.0", CONTROL_IMAGE)
    )
    pod["spec"]["containers"] = kube.application()["containers"]
    pod["spec"]["volumes"].append(kube.SCRIPTS_VOLUME)
    kube.apply(binding)
    kube.apply(account, pod, namespace=APPS)
    kube.wait_for_pod("by-hand", APPS)
    sleeper.reaches("Sleeping")
    assert Client("by-hand", "http://localhost:8080").chat("sleeper") == "w0 w1 "


def test_a_port_that_the_application_uses_is_refused_with_the_remedy(release):
    pod = labelled_pod("clash")
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 8080}]
    with pytest.raises(kube.Failed, match=r"move the sidecar with inferpool\.dev/sidecar-port"):
        kube.apply(pod, namespace=APPS, dry_run="server")


def test_an_operator_that_is_down_blocks_only_labelled_pods(release):
    with release.operator_down():
        kube.apply(
            resource("Pod", "plain", spec=kube.application()), namespace=APPS, dry_run="server"
        )
        with pytest.raises(kube.Failed, match=r"sidecar\.inferpool\.dev"):
            kube.apply(labelled_pod("labelled"), namespace=APPS, dry_run="server")
