"""Which pools serve each name: a pure function of the pools and their workers' offers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from inferpool.claims import Claim, name_conflicts
from inferpool_router.fleet.pool import Pool
from inferpool_router.fleet.worker import Group

Staffed = tuple[Pool, list[Group]]


@dataclass(frozen=True, slots=True)
class Listing:
    """One pool under one served name."""

    pool: Pool
    model: str
    # The groups that offer the name.
    groups: list[Group]
    # Why the pool may not use the name.
    conflict: str | None = None

    def offers(self) -> list[frozenset[str]]:
        """Workers know best. Without any, the pool's status counts; empty if that is silent."""
        if self.groups:
            return [group.models[self.model] for group in self.groups]
        declared = self.pool.claim and self.pool.claim.capabilities
        return [declared] if declared else []

    def capabilities(self) -> frozenset[str]:
        return frozenset().union(*self.offers())


class Catalog:
    def __init__(self, pools: Iterable[Staffed]) -> None:
        self.pools = sorted(pools, key=lambda staffed: staffed[0].key)
        conflicts = name_conflicts(
            _as_seen(pool.claim, groups) for pool, groups in self.pools if pool.claim
        )
        listings: defaultdict[str, list[Listing]] = defaultdict(list)
        for pool, groups in self.pools:
            for name in pool.claim.served_names if pool.claim else groups[0].models:
                offering = [group for group in groups if name in group.models]
                conflict = conflicts.get(pool.key, {}).get(name)
                listings[name].append(Listing(pool, name, offering, conflict))
        self.listings = dict(sorted(listings.items()))
        self.extra_routes = {path for pool, _ in self.pools for path in pool.extra_routes}
        self.capability_words = {
            word
            for named in self.listings.values()
            for listing in named
            for word in listing.capabilities()
        }.union(*(pool.claim.capabilities or () for pool, _ in self.pools if pool.claim))

    def capabilities(self, model: str) -> frozenset[str]:
        owners = (listing for listing in self.listings[model] if not listing.conflict)
        return frozenset().union(*(listing.capabilities() for listing in owners))


def _as_seen(claim: Claim, groups: list[Group]) -> Claim:
    """Workers can be ready before their pool's status says what they are."""
    offered = frozenset().union(*(words for group in groups for words in group.models.values()))
    revision = next((group.revision for group in groups if group.revision), None)
    return replace(
        claim,
        capabilities=claim.capabilities or offered or None,
        revision=claim.revision or revision,
    )
