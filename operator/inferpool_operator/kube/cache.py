"""The operator's copy of the pools and of all that belongs to them.

Three things feed it: watches, lists and the replies to our own writes. They overtake each other,
so an object is only ever replaced by a newer one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from inferpool.names import POOL_LABEL
from inferpool_operator.kube.kinds import POD, POOL, Kind
from inferpool_operator.objects import Json, Key, labels_of


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


def _trimmed(kind: Kind, obj: Json) -> Json:
    """Without the bulk that the operator never reads."""
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    if kind == POD:
        spec = {"nodeName": obj["spec"].get("nodeName")}
        return {"metadata": metadata, "spec": spec, "status": obj["status"]}
    return obj | {"metadata": metadata}


def _pool_of(kind: Kind, obj: Json) -> Key:
    key = Key.of(obj)
    return key if kind == POOL else Key(key.namespace, labels_of(obj).get(POOL_LABEL, ""))


class Cache:
    def __init__(self) -> None:
        # Told of each change: the kind that changed, and the pool that it belongs to.
        self.on_change: Callable[[Kind, Key], None] = lambda kind, pool: None
        self._objects: dict[Kind, dict[Key, Json]] = defaultdict(dict)
        self._pods: dict[Key, dict[Key, Json]] = {}
        # The last version of what was deleted, until a list has confirmed the deletion.
        self._deleted: dict[Kind, dict[Key, int]] = defaultdict(dict)

    def get(self, kind: Kind, key: Key) -> Json | None:
        return self._objects[kind].get(key)

    def all(self, kind: Kind) -> Iterable[Json]:
        return self._objects[kind].values()

    def pods_of(self, pool: Key) -> Iterable[Json]:
        return self._pods.get(pool, {}).values()

    def put(self, kind: Kind, obj: Json) -> bool:
        """Returns whether this was news."""
        key = Key.of(obj)
        known = self.get(kind, key)
        if _version(obj) <= (_version(known) if known else self._deleted[kind].get(key, 0)):
            return False
        if known and _pool_of(kind, known) != _pool_of(kind, obj):
            self._drop(kind, known)
        self._objects[kind][key] = obj = _trimmed(kind, obj)
        if kind == POD:
            self._pods.setdefault(_pool_of(kind, obj), {})[key] = obj
        self.on_change(kind, _pool_of(kind, obj))
        return True

    def remove(self, kind: Kind, obj: Json) -> None:
        key = Key.of(obj)
        known = self.get(kind, key)
        self._deleted[kind][key] = max(_version(obj), self._deleted[kind].get(key, 0))
        if known and _version(known) <= _version(obj):
            self._drop(kind, known)

    def keep_only(self, kind: Kind, namespace: str, listed: set[Key], version: int) -> bool:
        """Drop what a list, made at `version`, did not hold. Returns whether there was any."""

        def covered(key: Key, its_version: int) -> bool:
            return namespace in ("", key.namespace) and its_version <= version

        deleted = self._deleted[kind].items()
        self._deleted[kind] = {key: last for key, last in deleted if not covered(key, last)}
        objects = self._objects[kind].items()
        gone = [obj for key, obj in objects if key not in listed and covered(key, _version(obj))]
        for obj in gone:
            self.remove(kind, obj)
        return bool(gone)

    def _drop(self, kind: Kind, obj: Json) -> None:
        key, pool = Key.of(obj), _pool_of(kind, obj)
        del self._objects[kind][key]
        if kind == POD:
            del self._pods[pool][key]
            if not self._pods[pool]:
                del self._pods[pool]
        self.on_change(kind, pool)
