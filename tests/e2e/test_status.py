"""A pool that does not serve says why, in its conditions, its Events and `kubectl get`."""

import pytest

from inferpool_operator.pod.merge import merge
from tests.e2e.kube import condition, until
from tests.e2e.pools import STAND_IN, Pool, delete_all_pools
from tests.support import EMBEDDING_MODEL


def running(code):
    container = {"name": "worker", "command": ["python", "-c", code]}
    return merge(STAND_IN, {"podTemplate": {"spec": {"containers": [container]}}})


# For each reason: the spec that causes it, and words that its message must have.
FAULTS = {
    "NoGpuFree": (STAND_IN | {"gpus": 999}, "nvidia.com/gpu"),
    "ImageNotPulled": (STAND_IN | {"image": "nowhere.invalid/absent:1"}, "absent"),
    "ModelNotFound": ({"model": "hf://nobody/nothing"}, "hf://nobody/nothing"),
    "CapabilityMissing": ({"model": EMBEDDING_MODEL, "capabilities": ["chat"]}, "chat"),
    "OutOfMemory": (
        merge(running("b'x' * 2**30"), {"resources": {"limits": {"memory": "64Mi"}}}),
        "limits.memory",
    ),
    "Crashed": (running("raise SystemExit(42)"), "code 42"),
    "BadConfiguration": (STAND_IN | {"tokenSecret": {"name": "absent"}}, "absent"),
    "PodsRefused": (merge(STAND_IN, {"podTemplate": {"spec": {"hostPID": True}}}), "PodSecurity"),
    "ChildRefused": (merge(STAND_IN, {"podTemplate": {"spec": {"nodeSelektor": {}}}}), "Selektor"),
}


@pytest.fixture(scope="module")
def broken(release, hub):
    yield {reason: Pool(reason.lower()).apply(**spec) for reason, (spec, _) in FAULTS.items()}
    delete_all_pools()


@pytest.mark.parametrize("reason", FAULTS)
def test_the_cause_is_named(broken, reason):
    pool = broken[reason]
    ready = condition(pool.reaches(reason), "Ready")
    assert (ready["status"], ready["reason"]) == ("False", reason)
    assert FAULTS[reason][1] in ready["message"]
    until(lambda: ("Warning", reason) in {(e["type"], e["reason"]) for e in pool.events()})


def test_a_gpu_pool_requests_gpus(broken):
    (pod,) = until(broken["NoGpuFree"].pods)
    assert pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "999"
    assert "nvidia.com/gpu" in {toleration["key"] for toleration in pod["spec"]["tolerations"]}


def test_a_caller_is_told_the_cause(broken, client):
    pool = broken["ModelNotFound"]
    pool.patch(holdSeconds=1)
    pool.reaches("ModelNotFound")
    reply = client.call("/v1/chat/completions", {"model": pool.name})
    assert reply["status"] == 503
    assert "hf://nobody/nothing" in reply["json"]["error"]["message"]


def test_a_corrected_pool_recovers(broken):
    pool = broken["ImageNotPulled"]
    pool.patch(image=None)
    assert condition(pool.reaches("Serving", "1/1"), "Degraded")["status"] == "False"
