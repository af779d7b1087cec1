"""Lets the service accounts of pods with a sidecar read pools and EndpointSlices, while they run.

The grant follows the pods that the API server shows, not calls to the webhook, which anyone
could make. The chart makes the role and an empty binding; only its subjects are set here.
"""

import asyncio
import logging

from inferpool.logs import fields
from inferpool_operator import marks
from inferpool_operator.kube.api import FAILURES, Api
from inferpool_operator.kube.kinds import CLUSTER_ROLE_BINDING, POD, ROLE_BINDING
from inferpool_operator.objects import Json, Key
from inferpool_operator.settings import Sidecar

log = logging.getLogger(__name__)

_SELECTOR = f"{marks.SIDECAR}=true"
# Each new list also repairs the bindings.
_WATCH_SECONDS = 120
_RETRY_SECONDS = 1


def _note(accounts: dict[Key, Key], pod: Json, *, deleted: bool = False) -> None:
    key = Key.of(pod)
    if deleted or pod["status"].get("phase") in ("Failed", "Succeeded"):
        accounts.pop(key, None)
    else:
        accounts[key] = key._replace(name=pod["spec"].get("serviceAccountName", "default"))


class SidecarAccess:
    def __init__(self, api: Api, sidecar: Sidecar, pool_namespaces: list[str]) -> None:
        self._api = api
        self._app_namespaces = set(sidecar.namespaces or [""])
        self._bindings = [Key(namespace, sidecar.binding) for namespace in pool_namespaces]
        # For each namespace that has been listed: the account of each pod.
        self._accounts: dict[str, dict[Key, Key]] = {}
        self._bound: set[Key] | None = None
        self._binding = asyncio.Lock()

    async def run(self) -> None:
        await asyncio.gather(*map(self._follow, self._app_namespaces))

    async def _follow(self, namespace: str) -> None:
        while True:
            try:
                await self._list_and_watch(namespace)
            except FAILURES as error:
                log.warning("cannot grant sidecars access", extra=fields(error=str(error)))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _list_and_watch(self, namespace: str) -> None:
        accounts: dict[Key, Key] = {}
        async for page in self._api.pages(POD, namespace, _SELECTOR):
            version = page["metadata"]["resourceVersion"]
            for pod in page["items"]:
                _note(accounts, pod)
        self._accounts[namespace] = accounts
        await self._bind(repair=True)
        async for event in self._api.watch(POD, namespace, _SELECTOR, version, _WATCH_SECONDS):
            if event["type"] == "ERROR":
                return
            _note(accounts, event["object"], deleted=event["type"] == "DELETED")
            await self._bind(repair=False)

    async def _bind(self, *, repair: bool) -> None:
        async with self._binding:
            wanted = {account for pods in self._accounts.values() for account in pods.values()}
            all_listed = self._accounts.keys() == self._app_namespaces
            if not all_listed or (wanted == self._bound and not repair):
                return
            subjects = [{"kind": "ServiceAccount", **key._asdict()} for key in sorted(wanted)]
            for key in self._bindings:
                kind = ROLE_BINDING if key.namespace else CLUSTER_ROLE_BINDING
                binding = await self._api.get(kind, key)
                if binding and binding.get("subjects", []) != subjects:
                    await self._api.patch(kind, key, {"subjects": subjects})
            self._bound = wanted
