"""A pool's status, and the Events that a change of status deserves."""

from typing import NamedTuple

from inferpool.names import POOL_LABEL
from inferpool_operator.planning import problems
from inferpool_operator.planning.plan import Situation
from inferpool_operator.planning.problems import Problem
from inferpool_operator.status_schema import Condition, PoolStatus, Summary

READY = "Ready"
UP_TO_DATE = "UpToDate"
DEGRADED = "Degraded"
NAME_CONFLICT = "NameConflict"


class Event(NamedTuple):
    type: str
    reason: str
    message: str


def _condition(kind: str, holds: bool, reason: str, message: str = "") -> Condition:
    return Condition(type=kind, status="True" if holds else "False", reason=reason, message=message)


def _worst_problem(now: Situation) -> Problem | None:
    # The newest template's trouble is what the pool's owner can act on.
    by_relevance = sorted(now.workers, key=lambda worker: not worker.current)
    found = [worker.problem for worker in by_relevance]
    found.append(problems.of_deployment(now.deployment) if now.deployment else None)
    return next(filter(None, found), None)


def _readiness(now: Situation, problem: Problem | None) -> Condition:
    autoscaled = now.pool.spec.autoscaling is not None
    if now.replicas == 0:
        if autoscaled:
            return _condition(READY, True, "Sleeping", "The next request starts a worker.")
        return _condition(READY, False, "ScaledToZero", "spec.replicas is 0.")
    if any(worker.ready for worker in now.workers):
        return _condition(READY, True, "Serving", "Workers are taking requests.")
    if problem:
        return _condition(READY, False, *problem)
    if any(worker.started and not worker.stopping for worker in now.workers):
        return _condition(READY, False, "NotReady", "No worker passes its readiness probe.")
    reason = "Waking" if autoscaled and now.findings.capabilities else "Starting"
    return _condition(READY, False, reason, "A worker is starting and loading the model.")


def _state(ready: Condition, up_to_date: Condition, degraded: Condition, name: Condition) -> str:
    by_importance = [
        (up_to_date.reason == "RolloutBlocked", up_to_date),
        (degraded.status == "True", degraded),
        (name.status == "True", name),
        (ready.reason == "Serving" and up_to_date.status == "False", up_to_date),
    ]
    return next((condition for applies, condition in by_importance if applies), ready).reason


def _stamped(
    conditions: list[Condition], before: PoolStatus, generation: int | None, time: str
) -> list[Condition]:
    def since(condition: Condition) -> str | None:
        old = before.condition(condition.type)
        return old.last_transition_time if old and old.status == condition.status else time

    return [
        each.model_copy(
            update={"observed_generation": generation, "last_transition_time": since(each)}
        )
        for each in conditions
    ]


def status_of(
    now: Situation,
    before: PoolStatus,
    time: str,
    *,
    behind: Problem | None,
    refusal: Problem | None,
    lost_names: dict[str, str],
) -> PoolStatus:
    """`refusal` is why the plan could not be carried out."""
    pool, found = now.pool, now.findings
    problem, behind = refusal or _worst_problem(now), refusal or behind
    conflict = "; ".join(lost_names.values())
    ready = _readiness(now, problem)
    if ready.status == "True" and lost_names.keys() >= set(pool.served_names):
        ready = _condition(READY, False, NAME_CONFLICT, conflict)
    conditions = [
        ready,
        _condition(UP_TO_DATE, not behind, *(behind or ["RolledOut"])),
        _condition(DEGRADED, bool(problem), *(problem or ["NoProblems"])),
        _condition(NAME_CONFLICT, bool(conflict), NAME_CONFLICT if conflict else "None", conflict),
    ]
    ready_replicas = sum(worker.ready for worker in now.workers)
    return PoolStatus(
        observed_generation=pool.metadata.generation,
        conditions=_stamped(conditions, before, pool.metadata.generation, time),
        replicas=sum(not worker.stopping for worker in now.workers),
        ready_replicas=ready_replicas,
        desired_replicas=now.replicas,
        selector=f"{POOL_LABEL}={pool.metadata.name}",
        capabilities=found.capabilities,
        capabilities_of=found.capabilities_of,
        revision=found.commit,
        revision_of=pool.spec.model,
        summary=Summary(
            ready=f"{ready_replicas}/{now.replicas}",
            capabilities=",".join(found.capabilities or ()),
            state=_state(*conditions),
        ),
    )


def unusable(problem: Problem, before: PoolStatus, generation: int, time: str) -> PoolStatus:
    """For a pool about which nothing can be planned. What runs is left as it is."""
    conditions = [
        _condition(kind, kind == DEGRADED, *problem) for kind in (READY, UP_TO_DATE, DEGRADED)
    ]
    changes = {
        "observed_generation": generation,
        "conditions": _stamped(conditions, before, generation, time),
        "summary": before.summary.model_copy(update={"state": problem.reason}),
    }
    return before.model_copy(update=changes)


def events_between(before: PoolStatus, after: PoolStatus) -> list[Event]:
    events = []
    if before.conditions and before.desired_replicas != after.desired_replicas:
        change = f"From {before.desired_replicas} to {after.desired_replicas} workers."
        events.append(Event("Normal", "Scaled", change))
    for condition in after.conditions:
        old = before.condition(condition.type)
        if old and old.reason == condition.reason:
            continue
        is_fault = condition.type in (DEGRADED, NAME_CONFLICT) and condition.status == "True"
        if is_fault or condition.reason in ("RolloutBlocked", "NotReady"):
            events.append(Event("Warning", condition.reason, condition.message))
        elif condition.reason in ("Serving", "Sleeping", "RollingOut", "UpgradeQueued"):
            events.append(Event("Normal", condition.reason, condition.message))
    return events
