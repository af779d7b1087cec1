"""The pools of `inferpool up`, whose workers have fixed ports and are restarted there."""

from pathlib import Path
from typing import Any

import msgspec

from inferpool.errors import StartupError
from inferpool_router.discovery.base import Discovery
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Endpoint, Pool
from inferpool_router.fleet.worker import State


class _Entry(msgspec.Struct):
    pool: dict[str, Any]
    workers: list[str]


class LocalDiscovery(Discovery):
    def __init__(self, fleet: Fleet, file: Path) -> None:
        super().__init__(fleet)
        try:
            entries = msgspec.json.decode(file.read_bytes(), type=list[_Entry])
        except (OSError, msgspec.DecodeError) as error:
            raise StartupError(f"cannot read {file}: {error}") from None
        self._pools = [Pool.of(entry.pool) for entry in entries]
        self._endpoints = [
            Endpoint(url, url, pool.key)
            for pool, entry in zip(self._pools, entries, strict=True)
            for url in entry.workers
        ]

    async def run(self) -> None:
        self.fleet.update(self._pools, self._endpoints)

    def why_not_ready(self) -> str | None:
        ready = {w.endpoint.pool for w in self.fleet.workers.values() if w.state is State.READY}
        waiting = sorted({e.pool[1] for e in self._endpoints if e.pool and e.pool not in ready})
        return f"no worker is ready in: {', '.join(waiting)}" if waiting else None
