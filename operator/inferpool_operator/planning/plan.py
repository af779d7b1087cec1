"""The plan for one pool: the children that it should have, and what to do to its pods."""

from dataclasses import dataclass

from inferpool.pool import InferencePool
from inferpool_operator import marks
from inferpool_operator.children import deployment, disruption_budget, revision_pin, service
from inferpool_operator.kube.kinds import CONFIG_MAP, DEPLOYMENT, DISRUPTION_BUDGET, SERVICE, Kind
from inferpool_operator.objects import Json
from inferpool_operator.planning import problems, rollout, template_choice
from inferpool_operator.planning.findings import Findings
from inferpool_operator.planning.problems import Problem
from inferpool_operator.planning.workers import Worker
from inferpool_operator.settings import Settings


@dataclass(frozen=True)
class Situation:
    pool: InferencePool
    deployment: Json | None
    workers: list[Worker]
    findings: Findings
    # The number of workers wanted, by the spec or by the autoscaler.
    replicas: int
    lasting_shortage: Problem | None = None
    may_upgrade: bool = True


@dataclass(frozen=True)
class Plan:
    # In the order in which to write them.
    children: dict[Kind, Json]
    # Why not all workers run the newest template.
    behind: Problem | None
    # Counts against the number of pools that may upgrade at once.
    holds_turn: bool
    waits_for_turn: bool


def plan(now: Situation, settings: Settings) -> Plan:
    pool, commit = now.pool, now.findings.commit
    choice = template_choice.choose(
        pool, settings, commit, now.deployment, may_upgrade=now.may_upgrade
    )
    rolling = rollout.plan(
        now.deployment,
        now.workers,
        None if choice.changes else now.lasting_shortage,
        replicas=now.replicas,
        allow_downtime=pool.spec.allow_downtime,
    )

    children = {}
    if commit and pool.spec.engine == "onnx":
        children[CONFIG_MAP] = revision_pin.build(pool, commit)
    children[DEPLOYMENT] = deployment.build(
        pool,
        choice.template,
        annotations=choice.annotations,
        replicas=now.replicas,
        max_unavailable=rolling.max_unavailable,
        startup_seconds=settings.workers.startup_seconds,
    )
    children[SERVICE] = service.build(pool)
    children[DISRUPTION_BUDGET] = disruption_budget.build(pool, _stuck_workers(now))

    # A pool that is blocked, or was not serving anyway, must not hold up the others.
    at_risk = any(worker.ready for worker in now.workers) and not rolling.blocked
    return Plan(
        children,
        behind=_behind(now.workers, choice, rolling),
        holds_turn=at_risk and marks.UPGRADING in choice.annotations,
        waits_for_turn=choice.waits,
    )


def _stuck_workers(now: Situation) -> int:
    stuck = sum(worker.problem is not None for worker in now.workers)
    if now.deployment and problems.of_deployment(now.deployment):
        stuck += max(now.replicas - sum(not worker.stopping for worker in now.workers), 0)
    return stuck


def _behind(
    workers: list[Worker], choice: template_choice.TemplateChoice, rolling: rollout.Rollout
) -> Problem | None:
    if rolling.blocked:
        return Problem("RolloutBlocked", rolling.blocked)
    if choice.waits:
        return Problem("UpgradeQueued", "The chart has changed; other pools are rolling first.")
    if any((choice.changes or not w.current) and not w.stopping for w in workers):
        return Problem("RollingOut", "Workers are being replaced.")
    return None
