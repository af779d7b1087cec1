"""Workers and routers are replaced under streaming load, and no answer is lost."""

import json

import pytest

from tests.e2e import kube
from tests.e2e.kube import CONTROL_IMAGE, NAMESPACE, WORKER_IMAGE, condition, kubectl, until
from tests.e2e.pools import Pool, delete_all_pools


def replaced(pool, old, ready):
    until(lambda: not kube.names(pool.pods()) & old)
    pool.reaches("Serving", ready)


def evict(pod):
    body = json.dumps(kube.resource("Eviction", pod, "policy/v1"))
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction"
    try:
        return kubectl("create", "--raw", path, "-f-", stdin=body)
    except kube.Failed as error:
        if "disruption budget" not in str(error):
            raise
        return None


def test_a_rollout_a_router_restart_and_a_scale_down_lose_nothing(cluster, client):
    pool = Pool("rolled").apply_stand_in(replicas=2)
    pool.reaches("Serving", "2/2")
    old = pool.pod_names()
    with client.load("rolled", streams=8) as answered_by:
        pool.patch(maxConcurrency=50)
        kubectl("rollout", "restart", "deployment/inferpool-router")
        replaced(pool, old, "2/2")
        cluster.wait()
        cluster.wait_for_old_routers()
        kubectl("scale", "ipool/rolled", "--replicas=1")
        until(lambda: len(pool.pods()) == 1)
    assert answered_by & old
    assert answered_by - old


def test_rollout_restart_restarts_once_and_a_lone_worker_can_be_evicted(cluster, client):
    pool = Pool("restarted").apply_stand_in()
    pool.reaches("Serving", "1/1")
    old = pool.pod_names()
    with client.load("restarted", words=10):
        kubectl("rollout", "restart", "deployment/restarted")
        replaced(pool, old, "1/1")
        (new,) = pool.pod_names()
        pool.patch(weight=1)
        pool.reaches("Serving", "1/1")
        assert len(pool.children("replicasets")) == 2
        assert pool.pod_names() == {new}

        until(lambda: evict(new))
        replaced(pool, {new}, "1/1")


def test_with_no_spare_gpu_a_rollout_goes_one_at_a_time(cluster, client, all_gpus):
    pool = Pool("tight").apply_stand_in(replicas=2, gpus=all_gpus // 2)
    pool.reaches("Serving", "2/2")
    old = pool.pod_names()
    with client.load("tight", words=10):
        pool.patch(maxConcurrency=50)
        replaced(pool, old, "2/2")
    assert [event["reason"] for event in pool.events()].count("Serving") == 1
    until(
        lambda: (
            pool.children("deployments")[0]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"]
            == 0
        )
    )


def test_the_last_worker_stops_only_if_the_pool_allows_downtime(cluster, client, all_gpus):
    pool = Pool("last").apply_stand_in(gpus=all_gpus)
    pool.reaches("Serving", "1/1")
    old = pool.pod_names()
    with client.load("last", words=10):
        pool.patch(maxConcurrency=50)
        blocked = pool.reaches("RolloutBlocked", "1/1")
        assert condition(blocked, "Ready")["status"] == "True"
        assert "free GPUs" in condition(blocked, "UpToDate")["message"]
        assert "allowDowntime" in condition(blocked, "UpToDate")["message"]
        assert old <= pool.pod_names()

        pool.patch(allowDowntime=True)
        replaced(pool, old, "1/1")


def test_workers_that_cannot_start_do_not_block_a_drain(cluster, all_gpus):
    pool = Pool("drained").apply_stand_in(replicas=3, gpus=all_gpus)
    pool.reaches("NoGpuFree", "1/3")
    (running,) = (pod for pod in pool.pods() if pod["status"]["phase"] == "Running")
    until(lambda: evict(running["metadata"]["name"]))


@pytest.mark.usefixtures("cluster")
def test_a_new_default_image_rolls_a_few_pools_at_a_time_and_a_pinned_one_never(release):
    def images(pool):
        return {pod["spec"]["containers"][0]["image"] for pod in pool.pods()}

    def upgrade(image):
        release.install({"images": {"workerCpu": image}, "workers": {"maxConcurrentUpgrades": 1}})

    pools = [Pool(name).apply_stand_in() for name in ("first", "second")]
    pinned = Pool("pinned").apply_stand_in(image=WORKER_IMAGE)
    for pool in (*pools, pinned):
        pool.reaches("Serving", "1/1")
    pinned_pods = pinned.pod_names()
    try:
        # An image that does not work gets no further than one pool, which goes on serving.
        upgrade("nowhere.invalid/absent:1")
        states = {"ImageNotPulled", "UpgradeQueued"}
        until(lambda: {pool.status["summary"]["state"] for pool in pools} == states)
        assert sorted(len(images(pool)) for pool in pools) == [1, 2]
        assert all(pool.condition("Ready")["status"] == "True" for pool in pools)

        upgrade(CONTROL_IMAGE)
        until(lambda: all(images(pool) == {CONTROL_IMAGE} for pool in pools))
        assert pinned.pod_names() == pinned_pods
    finally:
        delete_all_pools()
        release.install()
