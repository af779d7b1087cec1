"""The worker with the least load, among a sample where there are many."""

from random import random

from inferpool_router.fleet.worker import Group, Worker

_SAMPLE = 8


class LeastRequest:
    def __init__(self, group: Group) -> None:
        self._workers = group.open

    def pick(self, model: str, affinity: int | None) -> Worker:
        workers = self._workers
        # A random start also breaks ties, so that routers do not all choose alike.
        start = int(random() * len(workers))
        best = workers[start]
        for step in range(1, min(len(workers), _SAMPLE)):
            if not best.load:
                break
            if workers[start - step].load < best.load:
                best = workers[start - step]
        return best
