"""What a caller is told when its hold time has passed."""

from inferpool.errors import ApiError
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.selection.plan import Plan


def no_worker(waited: float, why: str) -> ApiError:
    message = f"no worker became available within {waited:.0f} s: {why}"
    return ApiError(503, message, code="no_worker_available", retry_after=5)


def why_waiting(fleet: Fleet, plan: Plan) -> str:
    if plan.has_ready_worker:
        return f"every worker of {plan.model!r} is busy"
    pools = [candidate.pool for candidate in plan.candidates]
    causes = [
        f"the pool {pool.name} has no ready worker" + (pool.condition and f" ({pool.condition})")
        for pool in pools
    ]
    keys = {pool.key if pool.claim else None for pool in pools}
    troubled = [
        f"{worker.name}: {worker.problem}"
        for worker in fleet.workers.values()
        if worker.problem and (not pools or worker.endpoint.pool in keys)
    ]
    return "; ".join(causes + troubled[:3]) or "the router has not found any worker yet"
