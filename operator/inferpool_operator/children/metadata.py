"""The name, labels and owner that all of a pool's children have."""

import re

from inferpool.names import API_VERSION, KIND, POOL_LABEL
from inferpool.pool import InferencePool
from inferpool_operator.objects import Json, digest


def child_name(pool_name: str) -> str:
    """The pool's own name where a Service may have it: no dots, and no digit first."""
    if re.fullmatch(r"[a-z][a-z0-9-]*", pool_name):
        return pool_name
    stem = pool_name.replace(".", "-")
    stem = stem if stem[0].isalpha() else f"pool-{stem}"
    return f"{stem[:54]}-{digest(pool_name)[:8]}"


def selector(pool: InferencePool) -> dict[str, str]:
    return {POOL_LABEL: pool.metadata.name}


def metadata(pool: InferencePool) -> Json:
    owner = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "name": pool.metadata.name,
        "uid": pool.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {
        "name": child_name(pool.metadata.name),
        "namespace": pool.metadata.namespace,
        "labels": selector(pool) | {"app.kubernetes.io/managed-by": "inferpool"},
        "ownerReferences": [owner],
    }


def is_owned_by(obj: Json, pool: InferencePool) -> bool:
    owners = obj["metadata"].get("ownerReferences", ())
    return any(owner["uid"] == pool.metadata.uid for owner in owners)
