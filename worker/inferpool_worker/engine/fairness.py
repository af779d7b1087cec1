"""How tenants share the engine. With one tenant, none of this has any effect."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from inferpool.keys.tenant import Tenant, outranks
from inferpool_worker.engine.kv_cache import Sequence
from inferpool_worker.engine.task import Task

# A sequence, and the number of its tokens that are still to be computed.
Behind = tuple[Task, Sequence, int]


class Rank(NamedTuple):
    """The lowest is admitted first, and the highest is the first to give up its place."""

    # The tenant's priority (negated), and the slots that it holds once this task runs.
    claim: tuple[int, int]
    # Among the tenant's own: the request's priority (negated), and its arrival.
    own: tuple[float, int]


UNCONTESTED = (0, 0)


def ranked(running: list[Task], waiting: list[Task], ranks: dict[Task, Rank]) -> dict[Task, Rank]:
    """No tenant gets a further slot while another of its priority waits with fewer."""
    contested = len({task.job.tenant for task in ranks}) > 1
    slots: Counter[Tenant] = Counter()
    new = {}
    for tasks in (running, waiting):
        for task in sorted(tasks, key=lambda task: ranks[task].own):
            tenant = task.job.tenant
            slots[tenant] += task.slots
            claim = (-tenant.limits.priority, slots[tenant]) if contested else UNCONTESTED
            new[task] = Rank(claim, ranks[task].own)
    return new


def crowded_out(running: Iterable[Task]) -> set[Tenant]:
    """The tenants that run under half of what another does, or beside one of lower priority."""
    counts = Counter(task.job.tenant for task in running)
    return {
        tenant
        for tenant, count in counts.items()
        if any(outranks(tenant, 2 * count, *other) for other in counts.items())
    }


class Turns:
    """Spreads one long step over several short ones, between which a newcomer can get in."""

    def __init__(self) -> None:
        self._served: set[Sequence] = set()

    def next(self, behind: list[Behind], most: int) -> list[Behind]:
        """The answers, `most` at a time, and then the prompts."""
        if len(behind) <= most:
            self._served.clear()
            return behind
        answers = [each for each in behind if each[2] == 1 and each[1] not in self._served]
        if turn := sorted(answers, key=lambda each: each[1].slot)[:most]:
            self._served.update(sequence for _, sequence, _ in turn)
            return turn
        self._served.clear()
        return [each for each in behind if each[2] > 1] or self.next(behind, most)
