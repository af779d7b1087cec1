"""Kubernetes objects are plain JSON here. These are the few helpers that they need."""

import hashlib
import json
from typing import Any, NamedTuple

Json = dict[str, Any]


class Key(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Json) -> "Key":
        return cls(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def digest(value: object) -> str:
    """A short fingerprint of a JSON value, the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def labels_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def condition_of(obj: Json, kind: str) -> Json:
    """The condition of that type, or an empty one."""
    conditions = obj.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] == kind), {})


def without_empty(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if value not in (None, [], {})}
