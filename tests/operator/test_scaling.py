"""The autoscaler and the routers' reports, on a clock that the test turns."""

import math

from hypothesis import given
from hypothesis import strategies as st

from inferpool.capabilities import Load, Offer
from inferpool.pool import Autoscaling
from inferpool_operator.objects import Key
from inferpool_operator.planning.workers import Worker
from inferpool_operator.scaling.autoscaler import Autoscaler, Sample, sample_of
from inferpool_operator.scaling.demand import REPORT_LIFE_SECONDS, Demand

RULES = Autoscaling(maxReplicas=5, targetConcurrency=4, idleSeconds=10)
IDLE = Sample()


def decisions(samples, wanted=0):
    """With one sample every two seconds."""
    autoscaler = Autoscaler(wanted)
    return [autoscaler.decide(RULES, sample, 2.0 * i) for i, sample in enumerate(samples)]


def test_up_at_once_and_down_after_the_idle_time():
    assert decisions([IDLE, Sample(9), *[Sample(1)] * 5, *[IDLE] * 5]) == [0, *[3] * 5, *[1] * 5, 0]


def test_a_new_operator_keeps_what_runs_for_a_whole_idle_time():
    assert decisions([IDLE] * 6, wanted=4) == [4, 4, 4, 4, 4, 0]


def test_unknown_load_removes_no_worker():
    assert set(decisions([Sample(complete=False)] * 50, wanted=4)) == {4}


def test_requests_between_two_samples_keep_a_pool_awake():
    assert decisions([Sample(idle_seconds=1)] * 50, wanted=2)[-1] == 1


@given(st.lists(st.integers(0, 40), min_size=1, max_size=40))
def test_workers_cover_the_recent_peak_within_the_limit(loads):
    for index, wanted in enumerate(decisions([Sample(load) for load in loads])):
        assert wanted == min(math.ceil(max(loads[max(index - 4, 0) : index + 1]) / 4), 5)


def test_a_sample_adds_held_running_and_queued_requests():
    busy = Worker("a", started=True, ready=True, offer=Offer((), load=Load(2, 3)))
    assert sample_of([busy, Worker("loading")], 4, wanted=2, tried=True) == Sample(9, True, 0)
    assert not sample_of([busy, Worker("silent", started=True)], 0, wanted=2, tried=True).complete


def test_a_new_or_waking_pool_must_run():
    assert sample_of([], 0, wanted=0, tried=False).must_run
    assert sample_of([Worker("loading")], 0, wanted=1, tried=True).must_run
    assert not sample_of([], 0, wanted=0, tried=True).must_run


def test_reports_add_up_across_routers_replace_each_other_and_expire():
    demand, pool = Demand(), Key("team", "chat")
    demand.report("a", {pool: 2}, 0)
    demand.report("b", {pool: 3}, 1)
    demand.report("a", {pool: 1}, 2)
    assert demand.held(pool, 2) == 4
    assert demand.held(pool, 1 + REPORT_LIFE_SECONDS) == 1
    assert demand.held(pool, 2 + REPORT_LIFE_SECONDS) == 0
