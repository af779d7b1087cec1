"""Which pools may serve a request, and in what order: a pure function of needs and catalog."""

import copy
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from inferpool.errors import ApiError
from inferpool_router.fleet.catalog import Catalog, Listing
from inferpool_router.fleet.pool import Pool
from inferpool_router.fleet.worker import Group, Worker
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.sessions import session_not_found

_NAMES_SHOWN = 50


@dataclass(frozen=True, slots=True)
class Candidate:
    pool: Pool
    # Those with the needed capabilities. Empty while the pool sleeps or starts.
    groups: list[Group]
    # Lower is preferred.
    rank: tuple[bool, bool, int]


@dataclass(slots=True)
class Plan:
    model: str | None
    # Pools of equal rank, the best first.
    tiers: list[list[Candidate]] = field(default_factory=list)
    # The worker that holds the request's session.
    pinned: Worker | None = None
    error: ApiError | None = None
    # Where the split between equal pools stands, from 0 to 1.
    turn: float = field(default_factory=random.random)

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for tier in self.tiers for candidate in tier]

    @property
    def has_ready_worker(self) -> bool:
        return any(group.ready for candidate in self.candidates for group in candidate.groups)

    @property
    def capacity(self) -> int:
        """How many requests the ready workers run at once."""
        return sum(group.capacity for candidate in self.candidates for group in candidate.groups)


def visible(catalog: Catalog, allowed: frozenset[str] | None) -> Catalog:
    """The catalog as a tenant sees it, so that no choice or message holds another model."""
    if allowed is not None:
        catalog = copy.copy(catalog)
        catalog.listings = {m: each for m, each in catalog.listings.items() if m in allowed}
    return catalog


def make_plan(catalog: Catalog, needs: Needs) -> Plan:
    catalog = visible(catalog, needs.allowed)
    try:
        if needs.session_worker and (plan := _for_session(catalog, needs)):
            return plan
        model = needs.model or _only_model(catalog, needs)
        listings = [each for each in catalog.listings.get(model, ()) if not objection(each, needs)]
        if not listings:
            raise _refusal(catalog, needs, model)
    except ApiError as error:
        return Plan(needs.model, error=error)
    ranked = sorted((_candidate(each, needs) for each in listings), key=lambda each: each.rank)
    return Plan(model, [list(tier) for _, tier in groupby(ranked, lambda each: each.rank)])


def objection(listing: Listing, needs: Needs) -> str | None:
    """Why this pool cannot take the request."""
    if needs.model not in (None, listing.model):
        return f"it serves {listing.model!r}, not {needs.model!r}"
    if listing.conflict:
        return listing.conflict
    if needs.extra_route and needs.extra_route not in listing.pool.extra_routes:
        return f"{needs.extra_route} is not among its extra routes"
    if lacking := missing(listing.offers(), needs):
        return f"it lacks {', '.join(lacking)}"
    if listing.pool.key == needs.home:
        return None
    if needs.weights and all(group.weights != needs.weights for group in listing.groups):
        return "it has other weights than those that began the stream"
    if listing.pool.weight == 0 and not needs.session_worker:
        return "its weight is 0"
    return None


def missing(offers: list[frozenset[str]], needs: Needs) -> list[str]:
    """What the nearest of the offers lacks. Nothing, while no offer is known."""
    return sorted(min((needs.capabilities - offer for offer in offers), key=len, default=()))


def _candidate(listing: Listing, needs: Needs) -> Candidate:
    groups = [g for g in listing.groups if needs.capabilities <= g.models[listing.model]]
    groups = [g for g in groups if needs.weights in (None, g.weights)]
    sizes = [len(offer) for offer in listing.offers() if needs.capabilities <= offer]
    unknown, stays_empty = not sizes, listing.pool.switched_off and not groups
    return Candidate(listing.pool, groups, (stays_empty, unknown, min(sizes, default=0)))


def _only_model(catalog: Catalog, needs: Needs) -> str:
    able = [each for each in _all(catalog) if not objection(each, needs)]
    known = [each for each in able if each.offers()]
    names = list(dict.fromkeys(each.model for each in known or able))
    if len(names) == 1:
        return names[0]
    if names:
        message = f"the request names no model; choose one of {_listed(names)}"
        raise ApiError(400, message, code="model_required", param="model")
    wanted = ", ".join(sorted(needs.capabilities)) or "this route"
    message = f"no model offers {wanted}; the models are {_listed(catalog.listings)}"
    raise ApiError(400, message, code="capability_not_offered")


def _for_session(catalog: Catalog, needs: Needs) -> Plan | None:
    """None where the id cannot be a stored session, because no worker has an identity."""
    named = catalog.listings.get(needs.model, []) if needs.model else _all(catalog)
    workers = [(each, w) for each in named for group in each.groups for w in group.members]
    if not named or (workers and not any(w.offer and w.offer.worker_id for _, w in workers)):
        return None
    for listing, worker in workers:
        if worker.offer and worker.offer.worker_id == needs.session_worker:
            own = Listing(listing.pool, listing.model, [worker.group], listing.conflict)
            if reason := objection(own, needs):
                message = f"the session's worker cannot serve this request: {reason}"
                raise ApiError(400, message, code="capability_not_offered")
            return Plan(listing.model, [[_candidate(own, needs)]], pinned=worker)
    raise session_not_found()


def _refusal(catalog: Catalog, needs: Needs, model: str) -> ApiError:
    if model not in catalog.listings:
        return model_not_found(catalog, model)
    owners = [each for each in catalog.listings[model] if not each.conflict]
    if path := needs.extra_route:
        owners = [each for each in owners if path in each.pool.extra_routes]
        if not owners:
            return ApiError(404, f"the model {model!r} has no route {path}", code="not_found")
    if any(not missing(each.offers(), needs) for each in owners):
        message = f"every pool that could serve this request for {model!r} has the weight 0"
        return ApiError(503, message, code="no_worker_available", retry_after=30)
    lacking = missing([offer for each in owners for offer in each.offers()], needs)
    others = [
        each.model
        for each in _all(catalog)
        if not each.conflict and any(offer.issuperset(lacking) for offer in each.offers())
    ]
    message = f"the model {model!r} has no pool that offers {', '.join(lacking)}"
    if model in others:
        message += f" together with {', '.join(sorted(needs.capabilities.difference(lacking)))}"
    elif others:
        message += f"; these models do: {_listed(dict.fromkeys(others))}"
    else:
        message += ", and neither has any other model"
    return ApiError(400, message, code="capability_not_offered")


def model_not_found(catalog: Catalog, model: str) -> ApiError:
    message = f"the model {model!r} does not exist; the models are {_listed(catalog.listings)}"
    return ApiError(404, message, code="model_not_found", param="model")


def _all(catalog: Catalog) -> list[Listing]:
    return [listing for named in catalog.listings.values() for listing in named]


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    more = f" and {len(shown) - _NAMES_SHOWN} more" if len(shown) > _NAMES_SHOWN else ""
    return (", ".join(shown[:_NAMES_SHOWN]) or "(none)") + more
