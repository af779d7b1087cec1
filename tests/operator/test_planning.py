"""What the operator decides, given what it sees."""

import pytest

from inferpool.capabilities import Offer, OfferedModel
from inferpool_operator import marks
from inferpool_operator.kube.kinds import DEPLOYMENT
from inferpool_operator.objects import Key
from inferpool_operator.planning import findings, problems, rollout
from inferpool_operator.planning.plan import plan
from inferpool_operator.planning.problems import Problem
from inferpool_operator.planning.workers import Worker
from inferpool_operator.status_schema import PoolStatus
from inferpool_operator.upgrade_turns import UpgradeTurns
from tests.operator.builders import pool_of, settings_of, situation
from tests.operator.specs import MODEL, VLLM

NO_GPU = Problem("NoGpuFree", "no GPU")
OLD = Worker("old", current=False, started=True, ready=True)
PENDING = Worker("new", placed=False, problem=NO_GPU)


def deployment_for(now, **values):
    return plan(now, settings_of(**values)).children[DEPLOYMENT]


def rolling(workers, replicas, given_up=0, allow_downtime=False):
    strategy = {"rollingUpdate": {"maxUnavailable": given_up}}
    deployment = {"spec": {"replicas": replicas, "strategy": strategy}}
    shortage = rollout.shortage(deployment, workers)
    return rollout.plan(
        deployment, workers, shortage, replicas=replicas, allow_downtime=allow_downtime
    )


def test_new_workers_start_first_while_there_is_room():
    assert rolling([OLD, OLD, Worker("loading")], 2) == rollout.Rollout(0)


def test_with_no_room_one_worker_gives_way_and_no_second():
    assert rolling([OLD] * 3 + [PENDING], 3) == rollout.Rollout(1)
    stuck = rolling([OLD] * 2 + [PENDING] * 2, 3, given_up=1)
    assert stuck.max_unavailable == 1
    assert "did not make room" in stuck.blocked
    assert rolling([OLD] * 2 + [PENDING] * 2, 3, 1, allow_downtime=True).max_unavailable == 2


@pytest.mark.parametrize("replicas", [1, 4])
def test_the_last_ready_worker_stays_unless_downtime_is_allowed(replicas):
    kept = rolling([OLD, PENDING], replicas)
    assert kept.max_unavailable == replicas - 1
    assert "last ready worker" in kept.blocked
    assert rolling([OLD, PENDING], replicas, allow_downtime=True) == rollout.Rollout(replicas)


def test_a_template_that_crashes_costs_no_worker():
    assert (
        rolling([OLD, OLD, Worker("new", problem=Problem("Crashed", ""))], 2).max_unavailable == 0
    )


@pytest.mark.parametrize("spec", [MODEL, VLLM])
def test_a_new_control_image_restarts_no_worker(spec):
    before = deployment_for(situation(spec), images={"control": "control:1"})
    assert deployment_for(situation(spec, before), images={"control": "control:2"}) == before


def test_an_upgrade_waits_for_its_turn_but_the_owners_edit_does_not():
    before, upgraded = deployment_for(situation()), settings_of(images={"workerCpu": "new:2"})
    waiting = plan(situation(MODEL, before, [OLD], may_upgrade=False), upgraded)
    assert waiting.children[DEPLOYMENT] == before
    assert (waiting.waits_for_turn, waiting.behind.reason) == (True, "UpgradeQueued")
    assert plan(situation(MODEL, before, [OLD]), upgraded).holds_turn

    edited = plan(situation(MODEL | {"args": ["-x"]}, before, [OLD], may_upgrade=False), upgraded)
    assert (
        edited.children[DEPLOYMENT]["spec"]["template"]["spec"]["containers"][0]["image"] == "new:2"
    )
    assert marks.UPGRADING not in edited.children[DEPLOYMENT]["metadata"]["annotations"]


def test_a_freed_turn_wakes_those_who_wait():
    first, second, woken = Key("n", "a"), Key("n", "b"), []
    turns = UpgradeTurns(1, [first], woken.append)
    assert not turns.is_open_to(second)
    turns.record(second, waits=True)
    turns.record(first)
    assert woken == [second]
    assert turns.is_open_to(second)


def serving(name, revision):
    offer = Offer((OfferedModel("chat", ("chat",)),), revision=revision)
    return Worker(name, spec_digest="now", ready=True, offer=offer)


def test_workers_that_found_different_commits_settle_on_the_first():
    found = findings.find(
        pool_of().spec, "now", PoolStatus(), [serving("a", "1"), serving("b", "2")]
    )
    assert (found.commit, found.dissenters, found.capabilities) == ("1", ["b"], ["chat"])


def test_a_sleeping_pool_keeps_its_findings_until_its_spec_changes():
    status = PoolStatus(
        capabilities=["chat"], capabilities_of="now", revision="1", revision_of=MODEL["model"]
    )
    assert findings.find(pool_of().spec, "now", status, []) == findings.Findings(
        ["chat"], "now", "1", []
    )
    other = pool_of({"model": "hf://other/model"}).spec
    assert findings.find(other, "next", status, []) == findings.Findings(None, None, None, [])


@pytest.mark.parametrize(
    ("code", "log", "reason", "quoted"),
    [
        (7, "loading\nerror: no CUDA device\n", "CudaUnavailable", "no CUDA device"),
        (1, "a secret prompt\ntorch.OutOfMemoryError: CUDA", "OutOfMemory", "ran out of memory"),
        (1, "a secret prompt\nGatedRepoError: 401", "ModelGated", "tokenSecret"),
        (3, "a secret prompt", "Crashed", "code 3"),
    ],
)
def test_a_crash_is_explained_without_quoting_a_strangers_log(code, log, reason, quoted):
    status = {"name": "worker", "ready": False, "state": {"running": {}}}
    status["lastState"] = {"terminated": {"exitCode": code, "message": log}}
    problem = problems.of_pod({"status": {"containerStatuses": [status]}}, "gpu")
    assert problem.reason == reason
    assert quoted in problem.message
    assert "prompt" not in problem.message
