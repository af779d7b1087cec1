"""The PodDisruptionBudget: a node drain takes one worker at a time, and always gets its way."""

from inferpool.pool import InferencePool
from inferpool_operator.children.metadata import metadata, selector
from inferpool_operator.objects import Json


def build(pool: InferencePool, stuck_workers: int) -> Json:
    """A drain waits for a worker that is loading, but not for one that has no GPU or crashes."""
    spec = {
        "selector": {"matchLabels": selector(pool)},
        "maxUnavailable": 1 + stuck_workers,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return {"metadata": metadata(pool), "spec": spec}
