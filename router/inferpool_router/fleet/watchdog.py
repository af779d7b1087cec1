"""Notices a worker that hangs, or is cut off, with its connections still open.

Silence alone says nothing, since a prefill may take minutes. So a worker that is silent on all its
requests is asked for `/live`, which it answers however busy it is. Time is counted in sweeps, so
that a pause of the router's own is not blamed on a worker.
"""

import asyncio
from contextlib import suppress

from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.worker import Worker
from inferpool_router.upstream.origin import Unreachable

# At two sweeps a second.
_ASK_AFTER, _SET_ASIDE_AFTER, _ABANDON_AFTER = 2, 8, 20
_CAUSE = "it has stopped answering"


class Watchdog:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._asking: dict[Worker, asyncio.Task[None]] = {}

    def sweep(self) -> None:
        for worker in self._fleet.workers.values():
            silent = worker.silent_sweeps + 1 if worker.in_flight and _is_ours(worker) else 0
            worker.silent_sweeps = silent
            if silent >= _ASK_AFTER and worker not in self._asking:
                self._asking[worker] = asyncio.create_task(self._ask(worker))
            if silent >= _SET_ASIDE_AFTER:
                self._fleet.set_aside(worker, _CAUSE)
            if silent >= _ABANDON_AFTER:
                worker.origin.close(_CAUSE)

    async def _ask(self, worker: Worker) -> None:
        with suppress(Unreachable):
            await require_life(worker)
            worker.silent_sweeps = 0
        del self._asking[worker]


async def require_life(worker: Worker) -> None:
    """Raises Unreachable if the worker has died or hangs, as far as that can be known."""
    if _is_ours(worker) and (status := (await worker.origin.get("/live"))[0]) >= 500:
        raise Unreachable(f"/live answered {status}")


def _is_ours(worker: Worker) -> bool:
    """Any other server may well answer nothing while it works."""
    return bool(worker.endpoint.pool or (worker.offer and worker.offer.worker_id))
