"""Brings one pool in line with its spec: observe, plan, write, report."""

import math
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from http import HTTPStatus

import aiohttp
from pydantic import ValidationError

from inferpool.pool import InferencePool
from inferpool_operator import hub, marks
from inferpool_operator.children.metadata import child_name
from inferpool_operator.kube.api import Api, Refused
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import DEPLOYMENT
from inferpool_operator.kube.writer import NotOurs, Writer
from inferpool_operator.name_claims import NameClaims
from inferpool_operator.objects import Json, Key
from inferpool_operator.offers import Offers
from inferpool_operator.planning import findings, rollout, status
from inferpool_operator.planning.plan import Plan, Situation, plan
from inferpool_operator.planning.problems import Problem
from inferpool_operator.planning.workers import Worker, workers_of
from inferpool_operator.pod.template import BadTemplate, spec_digest
from inferpool_operator.scaling.autoscaler import SAMPLE_SECONDS, Autoscaler, sample_of
from inferpool_operator.scaling.demand import Demand
from inferpool_operator.settings import Settings
from inferpool_operator.status_schema import PoolStatus
from inferpool_operator.upgrade_turns import UpgradeTurns

# The scheduler needs a moment to use a GPU that has just come free.
SHORTAGE_SECONDS = 5.0
# Nothing tells us when a stranger's object goes, or a policy changes.
REFUSAL_RETRY_SECONDS = 15.0
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(frozen=True)
class Shared:
    """What the reconcilers of all pools use."""

    settings: Settings
    api: Api
    cache: Cache
    # For workers and the model hub.
    session: aiohttp.ClientSession
    demand: Demand
    claims: NameClaims
    turns: UpgradeTurns


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Reconciler:
    """Lives as long as its pool. All that it remembers can be found again after a restart."""

    def __init__(self, key: Key, shared: Shared) -> None:
        self._key = key
        self._shared = shared
        self._writer = Writer(shared.api, shared.cache)
        self._offers = Offers(shared.session)
        self._autoscaler: Autoscaler | None = None
        self._short_since: float | None = None

    async def reconcile(self, stored: Json) -> float | None:
        """Returns the seconds after which to look again, even if nothing has changed."""
        before = PoolStatus.model_validate(stored.get("status", {}))
        try:
            pool = InferencePool.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            problem = Problem("InvalidSpec", f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
            return await self._give_up(stored, before, problem)
        try:
            now = await self._observe(pool, before)
        except NotOurs as error:
            return await self._give_up(stored, before, Problem("ChildNameTaken", str(error)))

        behind, refusal = await self._act(now)
        lost = self._shared.claims.lost_by(self._key)
        after = status.status_of(
            now, before, _timestamp(), behind=behind, refusal=refusal, lost_names=lost
        )
        await self._report(stored, before, after)

        unanswered = any(worker.ready and not worker.offer for worker in now.workers)
        if (pool.spec.autoscaling and now.replicas) or unanswered:
            return SAMPLE_SECONDS
        if self._short_since is not None and not now.lasting_shortage:
            return SHORTAGE_SECONDS
        return REFUSAL_RETRY_SECONDS if refusal else None

    async def _observe(self, pool: InferencePool, before: PoolStatus) -> Situation:
        shared, spec = self._shared, pool.spec
        key = self._key._replace(name=child_name(self._key.name))
        deployment = await self._writer.find_child(DEPLOYMENT, key, pool)
        pods = list(shared.cache.pods_of(self._key))
        workers = workers_of(pods, deployment, shared.settings.workers.gpu_resource)
        max_age = SAMPLE_SECONDS / 2 if spec.autoscaling else math.inf
        workers = await self._offers.added_to(workers, max_age)

        digest = spec_digest(spec)
        found = findings.find(spec, digest, before, workers)
        if spec.engine != "onnx" and before.revision_of != spec.model:
            commit = await hub.find_commit(shared.session, spec.model, shared.settings)
            found = replace(found, commit=commit)
        running = max(before.desired_replicas, deployment["spec"]["replicas"] if deployment else 0)
        return Situation(
            pool,
            deployment,
            workers,
            found,
            replicas=self._replicas(pool, workers, running, tried=found.capabilities_of == digest),
            lasting_shortage=self._lasting(rollout.shortage(deployment, workers)),
            may_upgrade=shared.turns.is_open_to(self._key),
        )

    def _replicas(
        self, pool: InferencePool, workers: list[Worker], running: int, *, tried: bool
    ) -> int:
        if not pool.spec.autoscaling:
            self._autoscaler = None
            return pool.spec.replicas
        self._autoscaler = self._autoscaler or Autoscaler(running)
        held = self._shared.demand.held(self._key, time.monotonic())
        sample = sample_of(workers, held, wanted=self._autoscaler.wanted, tried=tried)
        return self._autoscaler.decide(pool.spec.autoscaling, sample, time.monotonic())

    def _lasting(self, shortage: Problem | None) -> Problem | None:
        if not shortage:
            self._short_since = None
            return None
        self._short_since = self._short_since or time.monotonic()
        return shortage if time.monotonic() - self._short_since >= SHORTAGE_SECONDS else None

    async def _act(self, now: Situation) -> tuple[Problem | None, Problem | None]:
        """Returns why the workers are behind the spec, and why the plan was not carried out."""
        try:
            planned = plan(now, self._shared.settings)
            # Before anything is awaited, so that two pools never take the same turn.
            self._shared.turns.record(
                self._key, holds=planned.holds_turn, waits=planned.waits_for_turn
            )
            await self._write_children(now, planned)
            await self._tend_pods(now)
        except BadTemplate as error:
            return None, Problem("InvalidSpec", str(error))
        except NotOurs as error:
            return None, Problem("ChildNameTaken", str(error))
        except Refused as error:
            if error.status not in _REFUSALS:
                raise
            return None, Problem("ChildRefused", str(error))
        return planned.behind, None

    async def _write_children(self, now: Situation, planned: Plan) -> None:
        # The Deployment is the one that the plan saw, so that an edit made since is not lost.
        found = {DEPLOYMENT: now.deployment}
        for kind, child in planned.children.items():
            if kind not in found:
                found[kind] = await self._writer.find_child(kind, Key.of(child), now.pool)
        for kind, child in planned.children.items():
            await self._writer.write_child(kind, child, found[kind])

    async def _tend_pods(self, now: Situation) -> None:
        for worker in now.workers:
            key = self._key._replace(name=worker.name)
            if worker.name in now.findings.dissenters:
                await self._writer.delete_pod(key)
            elif worker.offer and worker.capabilities != worker.labelled:
                labels = {
                    marks.CAPABILITY_PREFIX + word: "true" if word in worker.capabilities else None
                    for word in worker.capabilities ^ worker.labelled
                }
                await self._writer.label_pod(key, labels)

    async def _give_up(self, stored: Json, before: PoolStatus, problem: Problem) -> float:
        self._shared.turns.record(self._key)
        after = status.unusable(problem, before, stored["metadata"]["generation"], _timestamp())
        await self._report(stored, before, after)
        return REFUSAL_RETRY_SECONDS

    async def _report(self, stored: Json, before: PoolStatus, after: PoolStatus) -> None:
        written = after.model_dump(by_alias=True, exclude_none=True)
        if written == stored.get("status"):
            return
        await self._writer.write_status(stored, written)
        for event in status.events_between(before, after):
            await self._writer.post_event(stored, *event, _timestamp())
