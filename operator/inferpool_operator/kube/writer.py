"""Carries out plans. It writes only what differs, and only to what the pool owns."""

import logging
from collections.abc import Awaitable
from contextlib import suppress
from http import HTTPStatus

from inferpool.logs import fields
from inferpool.names import GROUP
from inferpool.pool import InferencePool
from inferpool_operator.children.metadata import is_owned_by
from inferpool_operator.kube.api import Api, Refused
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import EVENT, POD, POOL, Kind
from inferpool_operator.objects import Json, Key, annotations_of, digest, labels_of

log = logging.getLogger(__name__)


class Outdated(Exception):
    """The plan rested on an object that has changed since. Planning again will do."""


class NotOurs(Exception):
    """An object has the name of a pool's child, and belongs to someone else."""


def _essence(obj: Json) -> Json:
    """The part of a child that the operator answers for."""
    ours = {key: value for key, value in annotations_of(obj).items() if key.startswith(GROUP)}
    return {"labels": labels_of(obj), "annotations": ours, "body": obj.get("spec", obj.get("data"))}


def _updated(found: Json, wanted: Json) -> Json:
    """Others' labels and annotations stay. All the rest is replaced, which undoes any edit."""
    theirs = {k: value for k, value in annotations_of(found).items() if not k.startswith(GROUP)}
    labels, annotations = labels_of(found) | labels_of(wanted), theirs | annotations_of(wanted)
    return wanted | {"metadata": found["metadata"] | {"labels": labels, "annotations": annotations}}


class Writer:
    """One pool's."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        # The server fills in defaults, so a child never equals its plan. This holds a digest of
        # each pair that is known to agree.
        self._agreed: dict[Kind, str] = {}

    async def find_child(self, kind: Kind, key: Key, pool: InferencePool) -> Json | None:
        # The cache holds only what has our label, so a miss proves nothing.
        found = self._cache.get(kind, key) or await self._api.get(kind, key)
        if found and not is_owned_by(found, pool):
            raise NotOurs(f"The {kind.name} {key.name} exists and does not belong to this pool.")
        return found

    async def write_child(self, kind: Kind, wanted: Json, found: Json | None) -> None:
        if found and self._agreed.get(kind) == digest([wanted, _essence(found)]):
            return
        if found:
            request = self._api.replace(kind, _updated(found, wanted))
        else:
            request = self._api.create(kind, wanted)
        written = await self._stored(kind, Key.of(wanted), request)
        self._agreed[kind] = digest([wanted, _essence(written)])

    async def write_status(self, pool: Json, status: Json) -> None:
        request = self._api.replace(POOL, pool | {"status": status}, "/status")
        await self._stored(POOL, Key.of(pool), request)

    async def label_pod(self, key: Key, labels: dict[str, str | None]) -> None:
        await self._stored(POD, key, self._api.patch(POD, key, {"metadata": {"labels": labels}}))

    async def delete_pod(self, key: Key) -> None:
        await self._stored(POD, key, self._api.delete(POD, key))

    async def post_event(self, pool: Json, kind: str, reason: str, message: str, time: str) -> None:
        key = Key.of(pool)
        log.info(reason, extra=fields(pool=str(key), detail=message))
        about = {"apiVersion": POOL.api_version, "kind": POOL.name, "uid": pool["metadata"]["uid"]}
        event = {
            "metadata": {"namespace": key.namespace, "generateName": f"{key.name}-"},
            "involvedObject": about | key._asdict(),
            "source": {"component": "inferpool-operator"},
            "type": kind,
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
        }
        with suppress(Refused):  # a namespace that is being deleted takes none
            await self._api.create(EVENT, event)

    async def _stored(self, kind: Kind, key: Key, request: Awaitable[Json]) -> Json:
        """The next plan must not wait for the watch to learn how a write went."""
        known = self._cache.get(kind, key)
        try:
            written = await request
        except Refused as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            fresh = await self._api.get(kind, key)
            if known and fresh:
                self._cache.put(kind, fresh)
            elif known:
                self._cache.remove(kind, known)
            raise Outdated from error
        self._cache.put(kind, written)
        return written
