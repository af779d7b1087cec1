"""The worker that holds a conversation's cache: consistent hashing with bounded loads.

The rings depend on nothing but the workers' names, so routers agree without talking. There are
many, each with one point for a worker and made at its first use, so a change of workers never
stops the router for long.
"""

from array import array
from bisect import bisect
from hashlib import blake2s

from inferpool_router.fleet.worker import Group, Worker
from inferpool_router.selection.policies.least_request import LeastRequest

LOAD_FACTOR, LOAD_SLACK = 1.25, 4
# More rings share the keys out more evenly, and cost memory.
_RINGS = 251
# Overflow follows the ring, so that it also finds its cache again; but only this far.
_MAX_STEPS = 4

Ring = tuple["array[int]", list[Worker]]


class Prefix:
    sticky = True

    def __init__(self, group: Group) -> None:
        self._group = group
        self._fallback = LeastRequest(group)
        self._rings: list[Ring | None] = [None] * _RINGS

    def pick(self, model: str, affinity: int | None) -> Worker:
        if affinity is not None:
            number = affinity % _RINGS
            points, owners = self._rings[number] or self._make_ring(number)
            place = bisect(points, affinity * 0x9E3779B1 & 0xFFFFFFFF)
            for step in range(_MAX_STEPS):
                worker = owners[(place + step) % len(owners)]
                if worker.place >= 0 and (not worker.load or self._can_take_more(worker)):
                    return worker
        return self._fallback.pick(model, None)

    def _make_ring(self, number: int) -> Ring:
        points = {worker: _point(worker.name, number) for worker in self._group.members}
        owners = sorted(points, key=points.__getitem__)
        ring = self._rings[number] = array("I", sorted(points.values())), owners
        return ring

    def _can_take_more(self, worker: Worker) -> bool:
        if worker.load >= worker.capacity and not self._group.is_full():
            return False
        return (
            worker.load <= LOAD_SLACK
            or worker.load <= LOAD_FACTOR * self._group.mean_load() + LOAD_SLACK
        )


def _point(name: str, ring: int) -> int:
    return int.from_bytes(blake2s(b"%d %b" % (ring, name.encode()), digest_size=4).digest())
