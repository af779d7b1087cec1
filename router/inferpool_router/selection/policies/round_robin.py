"""Each worker in turn, counted for each model on its own."""

from collections import Counter

from inferpool_router.fleet.worker import Group, Worker


class RoundRobin:
    def __init__(self, group: Group) -> None:
        self._workers = group.open
        self._turns: Counter[str] = Counter()

    def pick(self, model: str, affinity: int | None) -> Worker:
        self._turns[model] += 1
        return self._workers[self._turns[model] % len(self._workers)]
