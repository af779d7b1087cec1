"""Makes the first API key, and brings each change of the keys to every pod.

The Secret is no part of the Helm release, so no upgrade, rollback or `helm template` can drop a
key or bring a revoked one back.
"""

import asyncio
import base64
import logging
from contextlib import suppress

from inferpool.keys.key_file import FILE_NAME, KeyFile
from inferpool.logs import fields
from inferpool.names import KEYS_COPY_OF, POOL_LABEL
from inferpool_operator import marks
from inferpool_operator.kube.api import FAILURES, Api, Refused
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import POD, POOL, SECRET
from inferpool_operator.objects import Json, Key, annotations_of, digest
from inferpool_operator.settings import Auth

log = logging.getLogger(__name__)

FIRST_TENANT = "default"
_POLL_SECONDS = 2
# Copies are also looked at this often, in case someone has changed one.
_POLLS_PER_REPAIR = 10


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


class KeySync:
    def __init__(self, api: Api, cache: Cache, auth: Auth, namespace: str) -> None:
        self._api, self._cache, self._auth, self._namespace = api, cache, auth, namespace
        # For each namespace, the content that its pods have been given.
        self._delivered: dict[str, str] = {}

    async def run(self) -> None:
        while True:
            for poll in range(_POLLS_PER_REPAIR):
                try:
                    await self._sync(repair=poll == 0)
                except FAILURES as error:
                    log.warning("cannot read the API keys", extra=fields(error=str(error)))
                await asyncio.sleep(_POLL_SECONDS)

    async def _sync(self, repair: bool) -> None:
        secret = await self._api.get(SECRET, Key(self._namespace, self._auth.secret))
        if secret is None and self._auth.first_key_secret:
            secret = await self._make_first_key(self._auth.first_key_secret)
        # An empty file is one that no server can read, so it lets nobody in.
        content = (secret or {}).get("data", {}).get(FILE_NAME, "")
        namespaces = {Key.of(pool).namespace for pool in self._cache.all(POOL)}
        for namespace in [self._namespace, *namespaces - {self._namespace}]:
            try:
                await self._deliver(namespace, content, repair)
            except Refused as error:
                details = fields(namespace=namespace, error=str(error))
                log.warning("cannot deliver the API keys", extra=details)

    async def _make_first_key(self, name: str) -> Json:
        file = KeyFile({})
        key = file.add_key(FIRST_TENANT, "the first key")
        # The readable one first: after a crash in between, both are made anew.
        shown = Key(self._namespace, name)
        await self._store(
            shown, await self._api.get(SECRET, shown), {"key": _encoded(key.encode())}
        )
        log.info("making the first API key", extra=fields(secret=name))
        hashes = Key(self._namespace, self._auth.secret)
        return await self._store(hashes, None, {FILE_NAME: _encoded(file.encode())})

    async def _deliver(self, namespace: str, content: str, repair: bool) -> None:
        is_home, last = namespace == self._namespace, self._delivered.get(namespace)
        changed = last not in (None, content)
        if not is_home and (last != content or repair):
            key = Key(namespace, self._auth.secret)
            copy = await self._api.get(SECRET, key)
            if copy and annotations_of(copy).get(KEYS_COPY_OF) != self._namespace:
                raise Refused(409, f"the Secret {key.name} there is not a copy of ours")
            if not copy or copy.get("data", {}).get(FILE_NAME, "") != content:
                await self._store(key, copy, {FILE_NAME: content})
                changed = True
        if changed:
            for selector in [self._auth.routers, POOL_LABEL] if is_home else [POOL_LABEL]:
                await self._nudge(namespace, selector, digest(content))
        self._delivered[namespace] = content

    async def _store(self, key: Key, existing: Json | None, data: Json) -> Json:
        if existing:
            return await self._api.replace(SECRET, existing | {"data": data})
        metadata: Json = key._asdict()
        if key.namespace != self._namespace:
            metadata["annotations"] = {KEYS_COPY_OF: self._namespace}
        return await self._api.create(SECRET, {"metadata": metadata, "data": data})

    async def _nudge(self, namespace: str, selector: str, mark: str) -> None:
        """A kubelet renews a mounted Secret every 60 to 90 s, or when the pod is annotated."""
        change = {"metadata": {"annotations": {marks.KEYS_DIGEST: mark}}}
        async for page in self._api.pages(POD, namespace, selector):
            for pod in page["items"]:
                if annotations_of(pod).get(marks.KEYS_DIGEST) != mark:
                    with suppress(Refused):  # it has gone; or else the kubelet's own round will do
                        await self._api.patch(POD, Key.of(pod), change)
