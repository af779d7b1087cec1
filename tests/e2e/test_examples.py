"""The API server takes every example, and the pods that come of it. This needs no node."""

import json

import pytest
import yaml

from inferpool.pool import InferencePool
from inferpool_operator.pod import template
from inferpool_operator.settings import Settings
from tests.e2e import kube
from tests.e2e.kube import kubectl
from tests.e2e.release import CHART, CRD
from tests.support import ROOT

NAMESPACE = "inferpool-e2e-examples"


@pytest.fixture(scope="module", autouse=True)
def namespace():
    """No operator watches it, so nothing in it starts."""
    lacks_definition = not kube.get("crd", CRD)
    if lacks_definition:
        kubectl("create", "-f", str(ROOT / "crds"))
        kube.until(
            lambda: kube.condition(kube.get("crd", CRD), "Established").get("status") == "True"
        )
    kube.create_namespace(NAMESPACE)
    yield
    kubectl("delete", "namespace", NAMESPACE, "--wait=false")
    if lacks_definition:
        kubectl("delete", "crd", CRD)


def pod_of(stored):
    if stored["kind"] == "Job":
        return stored["spec"]["template"]["spec"]
    pool = InferencePool.model_validate(stored)
    return template.build(pool, Settings(), None, kube.CONTROL_IMAGE)["spec"]


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda f: f.stem)
def test_an_example_and_its_pods_pass_the_restricted_standard(file):
    command = ["apply", "--dry-run=server", "--warnings-as-errors", "-ojson", "-f", str(file)]
    stored = json.loads(kubectl(*command, namespace=NAMESPACE))
    objects = stored.get("items", [stored])
    pods = [kube.resource("Pod", each["metadata"]["name"], spec=pod_of(each)) for each in objects]
    assert kube.apply(*pods, namespace=NAMESPACE, dry_run="server").count("created") == len(objects)


def test_the_chart_carries_its_dashboard_its_alerts_and_the_collectors_address():
    collector = "http://collector:4318"
    values = {part: {"enabled": True} for part in ("grafanaDashboard", "prometheusRule")}
    values |= {"tracing": {"endpoint": collector}}
    command = ["helm", "template", "inferpool", CHART, "-n", NAMESPACE, "--kube-version=1.34.0"]
    command += ["-amonitoring.coreos.com/v1/PrometheusRule", "-f-"]
    documents = yaml.safe_load_all(kube.run(*command, stdin=json.dumps(values)))
    objects = {(each["kind"], each["metadata"]["name"]): each for each in documents if each}
    files = ROOT / "charts/inferpool/files"

    dashboard = objects["ConfigMap", "inferpool-dashboard"]
    assert dashboard["data"] == {"inferpool.json": (files / "dashboard.json").read_text()}
    kube.apply(dashboard, namespace=NAMESPACE, dry_run="server")
    alerts = yaml.safe_load((files / "alerts.yaml").read_text())
    assert objects["PrometheusRule", "inferpool-alerts"]["spec"] == alerts

    (router,) = objects["Deployment", "inferpool-router"]["spec"]["template"]["spec"]["containers"]
    settings = yaml.safe_load(objects["ConfigMap", "inferpool-operator"]["data"]["settings.yaml"])
    assert f"--otlp-endpoint={collector}" in set(router["args"]) & set(settings["sidecar"]["args"])
    assert settings["workerEnv"] == [{"name": "INFERPOOL_OTLP_ENDPOINT", "value": collector}]
