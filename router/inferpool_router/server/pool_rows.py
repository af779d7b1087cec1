"""`GET /pools`: each pool as this router sees it."""

from collections import Counter, defaultdict

from inferpool.claims import PoolKey
from inferpool_router.fleet.catalog import Catalog, Listing
from inferpool_router.metrics import Metrics


def pool_rows(catalog: Catalog, held: Counter[PoolKey], metrics: Metrics) -> list[object]:
    """Only the names in the catalog's listings count, so a tenant sees no others."""
    by_pool: defaultdict[PoolKey, list[Listing]] = defaultdict(list)
    for listings in catalog.listings.values():
        for listing in listings:
            by_pool[listing.pool.key].append(listing)
    return [_row(by_pool[key], held[key], metrics) for key in sorted(by_pool)]


def _row(listings: list[Listing], queued: int, metrics: Metrics) -> object:
    pool = listings[0].pool
    groups = {group for listing in listings for group in listing.groups}
    series = (metrics.first_byte_seconds.get((listing.model, pool.name)) for listing in listings)
    timings = [histogram for histogram in series if histogram]
    ready = sum(group.ready for group in groups)
    reason, _, message = pool.condition.partition(": ")
    conflict = next((listing.conflict for listing in listings if listing.conflict), None)
    if conflict:
        reason, message = "NameConflict", conflict
    elif ready:
        reason, message = "Serving", ""
    elif reason in ("", "Serving"):
        reason, message = "ScaledToZero" if pool.switched_off else "NoWorkerReady", ""
    return {
        "name": pool.name,
        "namespace": pool.namespace or None,
        "models": [listing.model for listing in listings],
        "capabilities": sorted({word for listing in listings for word in listing.capabilities()}),
        "weight": pool.weight,
        "state": reason,
        "detail": message or None,
        "ready_workers": ready,
        "in_flight": sum(group.in_flight for group in groups),
        "queued": queued,
        "replies": sum(sum(histogram.counts) for histogram in timings),
        "first_byte_seconds": sum(histogram.total for histogram in timings),
    }
