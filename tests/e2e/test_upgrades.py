"""The chart over its life: upgrades, other namespaces, optional parts, and removal."""

import pytest

from inferpool_operator import crd
from tests.e2e import kube
from tests.e2e.client import CHAT, chat_body
from tests.e2e.kube import APPS, WORKER_IMAGE, condition, kubectl, until
from tests.e2e.pools import Pool
from tests.e2e.release import keys


def test_an_upgrade_to_more_namespaces_keeps_workers_keys_and_certificate(cluster, client):
    pool = Pool("kept").apply_stand_in()
    pool.reaches("Serving", "1/1")
    workers, certificate = pool.pod_names(), kube.get("secret", "inferpool-webhook")["data"]
    elsewhere = Pool("elsewhere", APPS).apply_stand_in()
    rival = Pool("rival", APPS).apply_stand_in(servedNames=["kept"])
    # As if an earlier version of the chart had installed it.
    older = crd.as_yaml().replace("- name: Model", "- name: Older")
    kubectl("apply", "--server-side", "--field-manager=helm", "-f-", stdin=older)
    until(lambda: "OLDER" in kubectl("get", "ipool"))

    added = keys("create", "added")
    monitors = {"serviceMonitor": {"enabled": True}, "podMonitor": {"enabled": True}}
    try:
        with client.load("kept", words=10):
            assert not elsewhere.children("deployments")
            notes = cluster.install({"allNamespaces": True, **monitors})
            assert "No ServiceMonitor was made" in notes
            until(lambda: "MODEL" in kubectl("get", "ipool"))
            elsewhere.reaches("Serving")
            assert condition(rival.reaches("NameConflict"), "NameConflict")["status"] == "True"
            cluster.wait_for_old_routers()
            assert client.chat("elsewhere") == "w0 w1 "
            assert "inferpool-first-key" in notes
            assert client.call("/v1/models", bearer=added)["status"] == 200
            keys("revoke", added)
            hashes = kube.get("secret", "inferpool-keys")["data"]
            until(lambda: kube.get("secret", "inferpool-keys", APPS)["data"] == hashes)
            with pytest.raises(kube.Failed, match="is a copy"):
                keys("create", "intruder", namespace=APPS)

            listed = {"namespaces": [pool.namespace, APPS], "sidecar": {"namespaces": [APPS]}}
            listed["images"] = {"control": WORKER_IMAGE}  # a new operator, with the same workers
            cluster.install(listed | {"networkPolicy": {"enabled": True}})
            elsewhere.patch(replicas=0)
            elsewhere.reaches("ScaledToZero")
            assert len(kube.items("networkpolicies", namespace=APPS)) == 1
        assert pool.pod_names() == workers
        assert kube.get("secret", "inferpool-webhook")["data"] == certificate
    finally:
        kubectl("delete", "ipool", "--all", namespace=APPS)
        cluster.install()


def test_after_uninstalling_pools_serve_and_can_be_deleted_or_adopted_again(cluster, client):
    doomed, kept = Pool("doomed").apply_stand_in(), Pool("kept").apply_stand_in()
    for pool in (doomed, kept):
        pool.reaches("Serving", "1/1")
    workers = kept.pod_names()
    try:
        cluster.uninstall()
        until(lambda: not cluster.pods("operator"))
        reply = client.call(f"http://kept.{kept.namespace}:8000{CHAT}", chat_body("kept"))
        assert reply["text"] == "w0 w1 "
        doomed.delete()
        until(lambda: not doomed.children("deployments,pods,services,pdb"))
    finally:
        cluster.install()
    assert client.chat("kept") == "w0 w1 "
    assert kept.pod_names() == workers
