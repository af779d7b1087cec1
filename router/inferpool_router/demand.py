"""Tells the operator which pools have requests waiting, so that it wakes or grows them."""

import asyncio
import logging
import secrets
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp

from inferpool.claims import PoolKey
from inferpool.logs import fields
from inferpool.names import DEMAND_ROUTE
from inferpool_router.fleet.pool import Pool
from inferpool_router.selection.picker import Picker
from inferpool_router.selection.queue import Queue

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 1
_MIN_GAP_SECONDS = 0.05


class DemandReporter:
    def __init__(self, url: str, token_file: Path | None, picker: Picker, queue: Queue) -> None:
        self._url = url.rstrip("/") + DEMAND_ROUTE
        self._token_file = token_file
        self._picker = picker
        self._queue = queue
        self._id = secrets.token_hex(8)
        self._news = asyncio.Event()
        # Pools with demand since the last report. It counts even if it was brief.
        self._touched: set[PoolKey] = set()
        self._reported: Counter[PoolKey] = Counter()
        self._problem = ""
        picker.on_spill = queue.on_held = self._note

    def _note(self, pool: Pool) -> None:
        self._touched.add(pool.key)
        if pool.key not in self._reported:
            self._news.set()

    async def run(self) -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=2)) as session:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_INTERVAL_SECONDS - _MIN_GAP_SECONDS):
                        await self._news.wait()
                self._news.clear()
                demand = (self._queue.held() + self._picker.spilled) | Counter(self._touched)
                self._touched.clear()
                if demand or self._reported:
                    self._reported = demand
                    await self._send(session, demand)
                    await asyncio.sleep(_MIN_GAP_SECONDS)

    async def _send(self, session: aiohttp.ClientSession, demand: Counter[PoolKey]) -> None:
        pools = [{"namespace": ns, "name": name, "held": n} for (ns, name), n in demand.items()]
        try:
            token = self._token_file and self._token_file.read_text().strip()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            report = {"router": self._id, "pools": pools}
            async with session.post(self._url, json=report, headers=headers) as response:
                problem = "" if response.ok else f"it answered {response.status}"
        except (aiohttp.ClientError, OSError) as error:
            problem = str(error) or type(error).__name__
        if problem and problem != self._problem:
            log.warning("cannot report demand", extra=fields(url=self._url, cause=problem))
        self._problem = problem
