"""How a rollout goes on. New workers start first, unless there is no room for them."""

from dataclasses import dataclass

from inferpool_operator.objects import Json
from inferpool_operator.planning import problems
from inferpool_operator.planning.problems import LACK_OF_ROOM, Problem
from inferpool_operator.planning.workers import Worker


@dataclass(frozen=True)
class Rollout:
    max_unavailable: int = 0
    # Why it cannot go on.
    blocked: str | None = None


def shortage(deployment: Json | None, workers: list[Worker]) -> Problem | None:
    """What keeps new workers from starting, when only an old one's leaving could change that."""
    new = [worker for worker in workers if worker.current]
    in_motion = any(w.stopping for w in workers) or any(w.placed and not w.ready for w in new)
    if not deployment or in_motion or len(new) == len(workers):
        return None
    found = [*(worker.problem for worker in new), problems.of_deployment(deployment)]
    return next((problem for problem in found if problem and problem.reason in LACK_OF_ROOM), None)


def plan(
    deployment: Json | None,
    workers: list[Worker],
    lasting_shortage: Problem | None,
    *,
    replicas: int,
    allow_downtime: bool,
) -> Rollout:
    if not deployment or all(worker.current or worker.stopping for worker in workers):
        return Rollout()
    ready = sum(worker.ready for worker in workers)
    placed = sum(worker.placed for worker in workers)

    # `floor` is how many workers must stay ready. It drops by one, once, and the Deployment
    # remembers that. So a template that fits nowhere costs one worker and no more.
    given_up = deployment["spec"]["strategy"].get("rollingUpdate", {}).get("maxUnavailable")
    gave_way = isinstance(given_up, int) and given_up > 0
    if lasting_shortage and (allow_downtime or not gave_way):
        floor = min(placed - 1, replicas - 1, ready)
    elif gave_way:
        floor = deployment["spec"]["replicas"] - given_up
    else:
        return Rollout()
    floor = max(floor, 1 if ready and not allow_downtime else 0)

    rollout = Rollout(max(replicas - floor, 0))
    if not lasting_shortage or not 0 < ready <= floor:
        return rollout
    if ready == 1:
        remedy = "The last ready worker is kept; set spec.allowDowntime to replace it."
    else:
        remedy = "Stopping one worker did not make room; set spec.allowDowntime to stop more."
    return Rollout(rollout.max_unavailable, f"{lasting_shortage.message.rstrip('.')}. {remedy}")
