"""How tenants share the engine. With one tenant, none of this has any effect."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from inferpool.keys.tenant import Tenant, outranks
from inferpool_worker.engine.task import Task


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
