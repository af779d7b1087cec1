"""Lists everything now and then. That finds what a broken watch missed, and tests the watches."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from inferpool.logs import fields
from inferpool_operator.kube.api import FAILURES, Api
from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import WATCHED, Kind
from inferpool_operator.objects import Key

log = logging.getLogger(__name__)

PERIOD_SECONDS = 60
RETRY_SECONDS = 2
# Lists that may bring news of a kind, with no word from its watch, before we call the watch dead.
PATIENCE = 3


class Resync:
    def __init__(self, api: Api, cache: Cache, namespaces: list[str]) -> None:
        self._api = api
        self._cache = cache
        self._namespaces = namespaces
        self._misses: Counter[Kind] = Counter()
        self._wanted = asyncio.Event()

    @property
    def dead_watches(self) -> list[str]:
        return [kind.plural for kind, misses in self._misses.items() if misses >= PATIENCE]

    def heard(self, kind: Kind, *, relisted: bool) -> None:
        """A watch spoke. One that had to list again does not report what was deleted meanwhile."""
        self._misses.pop(kind, None)
        if relisted:
            self._wanted.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), PERIOD_SECONDS)
            await asyncio.sleep(RETRY_SECONDS)  # the other watches are probably listing too
            self._wanted.clear()
            await self.list_all()

    async def list_all(self) -> None:
        """Tries until it succeeds."""
        while True:
            try:
                for kind in WATCHED:
                    news = [await self._list(kind, namespace) for namespace in self._namespaces]
                    self._misses[kind] += any(news)
                return
            except FAILURES as error:
                log.warning("cannot list", extra=fields(error=str(error) or repr(error)))
                await asyncio.sleep(RETRY_SECONDS)

    async def _list(self, kind: Kind, namespace: str) -> bool:
        listed, news, version = set(), False, 0
        async for page in self._api.pages(kind, namespace, WATCHED[kind]):
            version = int(page["metadata"]["resourceVersion"])
            for obj in page["items"]:
                listed.add(Key.of(obj))
                news |= self._cache.put(kind, obj)
        return self._cache.keep_only(kind, namespace, listed, version) or news
