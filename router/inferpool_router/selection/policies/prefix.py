"""The worker that holds a conversation's cache: consistent hashing with bounded loads.

The ring depends on nothing but the workers' names, so routers agree without talking.
"""

from array import array
from bisect import bisect
from hashlib import shake_128
from struct import unpack

from inferpool_router.fleet.worker import Group, Worker
from inferpool_router.selection.policies.least_request import LeastRequest

LOAD_FACTOR, LOAD_SLACK = 1.25, 4
# More points share the keys out more evenly, and cost memory and time when workers change.
_POINTS_PER_WORKER = 128
# Overflow follows the ring, so that it also finds its cache again; but only this far.
_MAX_STEPS = 6


class Prefix:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._fallback = LeastRequest(group)
        workers = sorted(group.members, key=lambda worker: worker.name)
        ring = sorted(
            point << 32 | index
            for index, worker in enumerate(workers)
            for point in _points(worker.name)
        )
        self._points = array("I", [entry >> 32 for entry in ring])
        self._owners = [workers[entry & 0xFFFFFFFF] for entry in ring]

    def pick(self, model: str, affinity: int | None) -> Worker:
        if affinity is not None:
            place = bisect(self._points, affinity * 0x9E3779B1 & 0xFFFFFFFF)
            for step in range(1, _MAX_STEPS + 1):
                worker = self._owners[place - step]
                if worker.place >= 0 and self._can_take_more(worker):
                    return worker
        return self._fallback.pick(model, None)

    def _can_take_more(self, worker: Worker) -> bool:
        if worker.load >= worker.capacity and not self._group.is_full():
            return False
        return (
            worker.load <= LOAD_SLACK
            or worker.load <= LOAD_FACTOR * self._group.mean_load() + LOAD_SLACK
        )


def _points(name: str) -> tuple[int, ...]:
    return unpack(
        f"<{_POINTS_PER_WORKER}I", shake_128(name.encode()).digest(4 * _POINTS_PER_WORKER)
    )
