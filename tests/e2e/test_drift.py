"""The operator repairs what is its own, and leaves alone all that is in order or is not."""

import os
import re
import shlex
import time

import pytest

from tests.e2e import kube
from tests.e2e.kube import condition, kubectl, until
from tests.e2e.pools import Pool
from tests.e2e.release import OPERATOR_URL

CHILDREN = "deployments,services,pdb"


def versions(pool):
    objects = [pool.get(), *pool.children(f"{CHILDREN},pods")]
    return [(each["kind"], each["metadata"]["resourceVersion"]) for each in objects]


def writes(client):
    metrics = client.call(f"{OPERATOR_URL}/metrics")["text"]
    return sum(map(float, re.findall(r"^inferpool_operator_writes_total\S* (\S+)", metrics, re.M)))


def test_deleted_and_edited_children_are_repaired(cluster):
    pool = Pool("drifting").apply_stand_in(replicas=0)
    until(lambda: len(pool.children(CHILDREN)) == 3)
    kubectl("delete", CHILDREN, "drifting")
    until(lambda: len(pool.children(CHILDREN)) == 3)
    wanted = [child["spec"] for child in pool.children(CHILDREN)]

    kubectl("set", "env", "deployment/drifting", "STRAY=1")
    kubectl("scale", "deployment/drifting", "--replicas=1")
    kube.patch("service", "drifting", {"spec": {"selector": {"stray": "1"}}})
    kube.patch("pdb", "drifting", {"spec": {"maxUnavailable": 0}})
    kubectl("label", "service/drifting", "inferpool.dev/pool-", "team=search")
    until(lambda: [child["spec"] for child in pool.children(CHILDREN)] == wanted)
    assert kube.get("service", "drifting")["metadata"]["labels"]["team"] == "search"


def test_nothing_is_written_at_rest_nor_by_a_restarted_operator(cluster, client):
    pools = [
        Pool("fixed").apply_stand_in(),
        Pool("sampled").apply_stand_in(autoscaling={"minReplicas": 1}),
    ]
    for pool in pools:
        pool.reaches("Serving", "1/1")
        until(lambda pool=pool: pool.status.get("capabilities"))
        until(lambda pool=pool: pool.children("pdb")[0]["status"]["currentHealthy"])
        kubectl("rollout", "status", f"deployment/{pool.name}")
    time.sleep(1)
    before = [versions(pool) for pool in pools]
    with cluster.operator_down():
        assert client.chat("fixed") == "w0 w1 "
    # It has sent each child once, to learn the server's defaults for it.
    until(lambda: writes(client) >= 6)
    time.sleep(4)
    assert writes(client) == 6
    assert [versions(pool) for pool in pools] == before


def test_a_strangers_object_is_never_taken_over(cluster):
    kubectl("create", "service", "clusterip", "taken", "--tcp=80")
    theirs = kube.get("service", "taken")
    try:
        pool = Pool("taken").apply_stand_in()
        assert "Service taken" in condition(pool.reaches("ChildNameTaken"), "Ready")["message"]
        assert kube.get("service", "taken") == theirs
        assert not pool.children(CHILDREN)
    finally:
        kubectl("delete", "service", "taken")
    pool.patch(replicas=0)
    pool.reaches("ScaledToZero")


def test_awkward_names_get_valid_children(cluster, client):
    pools = [Pool(name).apply_stand_in() for name in ("7b.v1.5", "x" * 63)]
    for pool in pools:
        assert client.chat(pool.name) == "w0 w1 "


def test_the_operator_outlasts_a_restart_of_the_api_server(cluster, client):
    if not (restart := os.environ.get("E2E_RESTART_API_SERVER")):
        pytest.skip("E2E_RESTART_API_SERVER names no command")
    (before,) = cluster.pods("operator")
    kube.run(*shlex.split(restart))
    pool = Pool("afterwards").apply_stand_in()
    pool.reaches("Serving", "1/1")
    assert client.chat("afterwards") == "w0 w1 "
    (after,) = cluster.pods("operator")
    assert (
        after["status"]["containerStatuses"][0]["state"]
        == before["status"]["containerStatuses"][0]["state"]
    )
