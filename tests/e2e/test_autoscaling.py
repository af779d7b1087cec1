"""Workers follow the load, down to none."""

import time

import pytest

from tests.e2e import kube
from tests.e2e.kube import APPS, NAMESPACE, kubectl, until
from tests.e2e.pools import Pool
from tests.e2e.release import OPERATOR_URL


def scalings(pool):
    return [event["message"] for event in pool.events() if event["reason"] == "Scaled"]


def test_a_sleeping_pool_is_listed_wakes_for_a_request_and_stays_up_for_it(cluster, client):
    # Loading and answering both take longer than the pool may be idle.
    pool = Pool("sleeper").apply_stand_in(autoscaling={"idleSeconds": 2}, args=["--load-seconds=3"])
    assert pool.reaches("Sleeping", "0/0")["status"]["capabilities"] == ["chat", "streaming"]
    assert "sleeper" in client.models()

    with client.load("sleeper", streams=1, words=100):
        pool.reaches("Serving", "1/1")
        time.sleep(4)
        assert sorted(scalings(pool)) == ["From 0 to 1 workers.", "From 1 to 0 workers."]
    pool.reaches("Sleeping", "0/0")


def test_workers_follow_the_load_and_an_operator_restart_removes_none(cluster, client):
    rules = {"minReplicas": 1, "maxReplicas": 3, "targetConcurrency": 2, "idleSeconds": 4}
    pool = Pool("busy").apply_stand_in(autoscaling=rules)
    with client.load("busy", streams=1):
        with client.load("busy", streams=7):
            pool.reaches("Serving", "3/3")
            workers = pool.pod_names()
            with cluster.operator_down():
                pass
            time.sleep(2)
            assert pool.pod_names() == workers
        pool.reaches("Serving", "1/1")


def test_without_autoscaling_the_count_belongs_to_the_scale_subresource(cluster):
    pool = Pool("scaled").apply_stand_in(gpus=999)  # its pods need not run
    kubectl("scale", "ipool/scaled", "--replicas=4")
    pool.apply_stand_in(gpus=999, weight=5)
    pool.reaches("NoGpuFree", "0/4")
    assert pool.children("deployments")[0]["spec"]["replicas"] == 4

    target = {"apiVersion": "inferpool.dev/v1alpha1", "kind": "InferencePool", "name": "scaled"}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 2}
    kube.apply(kube.resource("HorizontalPodAutoscaler", "scaled", "autoscaling/v2", spec=spec))
    try:
        pool.reaches("NoGpuFree", "0/2")
    finally:
        kubectl("delete", "hpa/scaled")
    until(lambda: len(pool.pod_names()) == 2)


@pytest.mark.parametrize(
    ("namespace", "account", "audience", "status"),
    [
        (NAMESPACE, "inferpool-router", "inferpool-operator", 204),
        (NAMESPACE, "inferpool-router", "something-else", 401),
        (APPS, "client", "inferpool-operator", 403),
    ],
)
def test_only_those_who_may_list_pools_may_report_demand(
    cluster, client, namespace, account, audience, status
):
    Pool("wanted").apply_stand_in(replicas=0).reaches("ScaledToZero")
    token = kubectl("create", "token", account, f"--audience={audience}", namespace=namespace)
    report = {"router": "r", "pools": [{"namespace": NAMESPACE, "name": "wanted", "held": 9}]}
    assert client.call(f"{OPERATOR_URL}/v1/demand", report, token.strip())["status"] == status
