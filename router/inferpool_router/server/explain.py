"""`POST /explain/<route>`: where a request would go, and why not elsewhere."""

from collections.abc import Iterator

from inferpool_router.fleet.catalog import Catalog
from inferpool_router.fleet.worker import State, Worker
from inferpool_router.metadata.needs import Needs
from inferpool_router.selection.plan import Plan, missing, objection

Row = dict[str, object]


def explain(catalog: Catalog, needs: Needs, plan: Plan) -> Row:
    error = plan.error
    return {
        "model": plan.model,
        "stream": needs.stream,
        "capabilities": sorted(needs.capabilities),
        "candidates": list(_candidates(plan)),
        "rejected": [
            *_rejected_pools(catalog, needs, plan),
            *_rejected_workers(catalog, needs, plan),
        ],
        "error": error and {"status": error.status, "code": error.code, "message": error.message},
    }


def _candidates(plan: Plan) -> Iterator[Row]:
    """A pool that has no ready worker is listed without one: the request would wait for it."""
    for candidate in plan.candidates:
        pool = candidate.pool
        row = {"pool": pool.name, "preferred": candidate in plan.tiers[0], "weight": pool.weight}
        workers = [w for g in candidate.groups for w in g.members if not _unfit(w, plan)]
        for worker in workers:
            yield {**row, "worker": worker.name, "load": worker.load, "full": worker.place < 0}
        if not workers:
            yield {**row, "worker": None, "waiting_for": pool.condition or "a ready worker"}


def _rejected_pools(catalog: Catalog, needs: Needs, plan: Plan) -> Iterator[Row]:
    chosen = {candidate.pool.key for candidate in plan.candidates}
    reasons = {}
    # Of a pool's several names, the one that was asked for has the telling reason.
    for name in sorted(catalog.listings, key=lambda name: name == plan.model):
        for listing in catalog.listings[name]:
            if listing.pool.key not in chosen:
                otherwise = plan.error.message if plan.error else "another pool was asked for"
                reasons[listing.pool.key] = objection(listing, needs) or otherwise
    for (_, name), reason in reasons.items():
        yield {"pool": name, "reason": reason}


def _rejected_workers(catalog: Catalog, needs: Needs, plan: Plan) -> Iterator[Row]:
    chosen = {candidate.pool.key for candidate in plan.candidates}
    for pool, groups in catalog.pools:
        for group in groups if pool.key in chosen else ():
            offer = group.models.get(plan.model or "")
            lacking = [f"the model {plan.model!r}"] if offer is None else missing([offer], needs)
            for worker in group.members:
                if reason := f"it lacks {', '.join(lacking)}" if lacking else _unfit(worker, plan):
                    yield {"pool": pool.name, "worker": worker.name, "reason": reason}


def _unfit(worker: Worker, plan: Plan) -> str | None:
    if plan.pinned not in (None, worker):
        return "another worker holds the session"
    return None if worker.state is State.READY else f"it is set aside: {worker.problem}"
