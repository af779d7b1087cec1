"""The chart's optional parts, checked against the pods that they are meant for."""

import json

import pytest
import yaml

from tests.e2e import kube
from tests.e2e.kube import NAMESPACE, kubectl, until
from tests.e2e.pools import Pool
from tests.e2e.release import CHART
from tests.support import EMBEDDING_MODEL


def rendered(values):
    command = ["helm", "template", "inferpool", CHART, "-n", NAMESPACE, "--kube-version=1.34.0"]
    command += [f"-amonitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PodMonitor")]
    documents = yaml.safe_load_all(kube.run(*command, "-f-", stdin=json.dumps(values)))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


def selected(kind, selector):
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    terms += [expression["key"] for expression in selector.get("matchExpressions", ())]
    return kube.items(kind, "-l", ",".join(terms))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"router": {"replica": 3}}, "replica"),
        ({"namespaces": "team"}, "namespaces"),
        ({"namespaces": ["team"], "allNamespaces": True}, "not both"),
        ({"modelCache": {"hostPath": "/cache", "claimName": "cache"}}, "not both"),
        ({"networkPolicy": {"enabled": True}, "allNamespaces": True}, "list of namespaces"),
    ],
)
def test_bad_values_are_refused(values, cause):
    with pytest.raises(kube.Failed, match=f"(?s)Error:.*{cause}"):
        rendered(values)


def test_pull_secrets_and_placement_reach_the_pods():
    placement = {"nodeSelector": {"role": "system"}, "tolerations": [{"operator": "Exists"}]}
    secrets = {"imagePullSecrets": [{"name": "pull"}]}
    objects = rendered(secrets | {"router": placement, "operator": placement})
    for name in ("inferpool-router", "inferpool-operator"):
        pod = objects["Deployment", name]["spec"]["template"]["spec"]
        assert pod == pod | placement | secrets


@pytest.mark.parametrize(
    ("auth", "secret"),
    [({}, "inferpool-keys"), ({"existingSecret": "ours"}, "ours"), ({"enabled": False}, None)],
)
def test_the_router_and_the_operator_agree_on_the_keys(auth, secret):
    objects = rendered({"auth": auth})
    pod = objects["Deployment", "inferpool-router"]["spec"]["template"]["spec"]
    mounted = [volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume]
    assert mounted == ([secret] if secret else [])
    assert any("--keys=" in flag for flag in pod["containers"][0]["args"]) == bool(secret)
    settings = yaml.safe_load(objects["ConfigMap", "inferpool-operator"]["data"]["settings.yaml"])
    assert settings.get("auth", {}).get("secret") == secret
    assert ("firstKeySecret" in settings.get("auth", {})) == (not auth)


def test_monitors_and_the_network_policy_select_what_runs(cluster):
    workers = until(Pool("watched").apply_stand_in().pods)
    parts = ("serviceMonitor", "podMonitor", "networkPolicy")
    objects = rendered({part: {"enabled": True} for part in parts})

    for name in ("inferpool-router", "inferpool-operator"):
        monitor = objects["ServiceMonitor", name]["spec"]
        (service,) = selected("services", monitor["selector"])
        assert service["metadata"]["name"] == name
        assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    monitor = objects["PodMonitor", "inferpool-workers"]["spec"]
    assert kube.names(workers) <= kube.names(selected("pods", monitor["selector"]))
    (port,) = workers[0]["spec"]["containers"][0]["ports"]
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]

    policy = objects["NetworkPolicy", f"inferpool.{NAMESPACE}-workers"]["spec"]
    assert kube.names(workers) <= kube.names(selected("pods", policy["podSelector"]))
    (rule,) = policy["ingress"]
    assert rule["ports"] == [{"port": port["containerPort"]}]
    peers = [pod for peer in rule["from"] for pod in selected("pods", peer["podSelector"])]
    components = {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in peers}
    assert components == {"router", "operator"}


def test_a_cache_in_a_folder_of_the_node(release, hub):
    cache = {"hostPath": f"{hub.VOLUME_PATH}/node-cache"}
    with release.upgraded({"namespaces": [hub.SUPPORT], "modelCache": cache}):
        pool = Pool("on-node", hub.SUPPORT).apply(model=EMBEDDING_MODEL)
        try:
            pool.reaches("Serving")
            (pod,) = pool.pod_names()
            files = kubectl("exec", pod, "--", "ls", "/cache/hub", namespace=hub.SUPPORT)
            assert "MiniLM" in files
        finally:
            pool.delete()
    release.wait_for_old_routers()
