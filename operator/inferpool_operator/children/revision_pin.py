"""The ConfigMap that tells workers which commit to serve.

The first worker finds the commit. Writing it into the pod template would restart that worker, so
the template refers to this ConfigMap, which does not exist until the commit is known.
"""

from inferpool.pool import InferencePool
from inferpool_operator.children.metadata import child_name, metadata
from inferpool_operator.objects import Json, digest


def _name(pool: InferencePool) -> str:
    return f"{child_name(pool.metadata.name)}-revision"


def reference(pool: InferencePool) -> Json:
    # Keyed by the model, so that the workers of a new model never get the old one's commit.
    key = digest(pool.spec.model)
    return {"configMapKeyRef": {"name": _name(pool), "key": key, "optional": True}}


def build(pool: InferencePool, commit: str) -> Json:
    return {
        "metadata": metadata(pool) | {"name": _name(pool)},
        "data": {digest(pool.spec.model): commit},
    }
