"""The Deployment that runs a pool's workers."""

from inferpool.pool import InferencePool
from inferpool_operator.children.metadata import metadata, selector
from inferpool_operator.objects import Json


def build(
    pool: InferencePool,
    template: Json,
    *,
    annotations: dict[str, str],
    replicas: int,
    max_unavailable: int,
    startup_seconds: int,
) -> Json:
    rolling = {"maxSurge": "25%", "maxUnavailable": max_unavailable}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": selector(pool)},
        "template": template,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": rolling},
        "progressDeadlineSeconds": startup_seconds,
        "revisionHistoryLimit": 2,
    }
    return {"metadata": metadata(pool) | {"annotations": annotations}, "spec": spec}


def is_rolled_out(deployment: Json) -> bool:
    """Whether no worker of an earlier template still counts."""
    status = deployment.get("status", {})
    seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return bool(seen and status.get("replicas") == status.get("updatedReplicas"))
