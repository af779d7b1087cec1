"""Any worker."""

import random

from inferpool_router.fleet.worker import Group, Worker


class RandomChoice:
    def __init__(self, group: Group) -> None:
        self._workers = group.open

    def pick(self, model: str, affinity: int | None) -> Worker:
        return random.choice(self._workers)
