"""The API server refuses a bad pool, for the same reasons as `inferpool up` does."""

import re

import pytest

from tests.e2e import kube
from tests.e2e.kube import kubectl, until
from tests.e2e.pools import Pool, pool_object
from tests.operator.specs import BAD_FIELDS, BROKEN_RULES, GOOD_SPECS


@pytest.mark.parametrize(("cause", "spec"), [*BROKEN_RULES.items(), *BAD_FIELDS.items()])
def test_a_bad_spec_is_refused_with_its_cause(release, cause, spec):
    with pytest.raises(kube.Failed, match=re.escape(cause)):
        kube.apply(pool_object("bad", **spec), dry_run="server")


def test_a_long_name_is_refused(release):
    with pytest.raises(kube.Failed, match="at most 63 characters"):
        kube.apply(pool_object("x" * 64, model="/model"), dry_run="server")


def test_every_kind_of_good_spec_gives_pods_that_pass_the_restricted_standard(cluster):
    nowhere = {"podTemplate": {"spec": {"nodeSelector": {"no-such": "node"}}}}
    kube.apply(*(pool_object(name, **spec | nowhere) for name, spec in GOOD_SPECS.items()))
    for name in GOOD_SPECS:
        Pool(name).reaches("Unschedulable")


def test_kubectl_explain_describes_the_fields(release):
    assert "request wakes it" in kubectl("explain", "ipool.spec.autoscaling.minReplicas")


def test_another_kind_of_the_same_name_does_no_harm(cluster, client):
    group = "inference.example.com"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "InferencePool", "plural": "inferencepools"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"inferencepools.{group}"
    kube.apply(
        kube.resource("CustomResourceDefinition", name, "apiextensions.k8s.io/v1", spec=spec)
    )
    try:
        until(lambda: kube.condition(kube.get("crd", name), "Established").get("status") == "True")
        kubectl("delete", "pod", "-lapp.kubernetes.io/component=operator")
        cluster.wait()
        Pool("ours").apply_stand_in()
        assert client.chat("ours") == "w0 w1 "
    finally:
        kubectl("delete", "crd", name)
