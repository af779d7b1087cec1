"""The number of workers for a load: up at once, down only after `idleSeconds`."""

import math
from collections import deque
from dataclasses import dataclass

from inferpool.pool import Autoscaling
from inferpool_operator.planning.workers import Worker

SAMPLE_SECONDS = 2.0
# After a longer gap between two samples, nobody knows what the load has been.
_LONGEST_GAP_SECONDS = 5 * SAMPLE_SECONDS


@dataclass(frozen=True)
class Sample:
    # Running, queued in a worker, or held by a router.
    requests: int = 0
    # False when a worker that may have work did not say.
    complete: bool = True
    # Since any worker last had work. It shows requests that came and went between two samples.
    idle_seconds: float = math.inf
    # The pool must run for a reason other than load: it is waking, or has yet to be tried.
    must_run: bool = False


def sample_of(workers: list[Worker], held: int, *, wanted: int, tried: bool) -> Sample:
    """`tried` says whether a worker has ever served with the pool's present spec."""
    asked = [worker for worker in workers if worker.started and not worker.stopping]
    loads = [worker.offer.load for worker in asked if worker.offer and worker.offer.load]
    return Sample(
        requests=held + sum(load.running + load.queued for load in loads),
        complete=len(loads) == len(asked),
        idle_seconds=min((load.idle_seconds for load in loads), default=math.inf),
        must_run=not tried or (wanted > 0 and not any(worker.ready for worker in workers)),
    )


class Autoscaler:
    """One pool's. It answers with the most that any sample of the last `idleSeconds` asked for."""

    def __init__(self, wanted: int) -> None:
        self.wanted = wanted
        self._sampled_at = -math.inf
        # When, and how many workers. Falling, since a higher wish makes all earlier ones moot.
        self._wishes: deque[tuple[float, int]] = deque()

    def decide(self, rules: Autoscaling, sample: Sample, now: float) -> int:
        wish = max(math.ceil(sample.requests / rules.target_concurrency), int(sample.must_run))
        if not sample.complete or now - self._sampled_at > _LONGEST_GAP_SECONDS:
            wish = max(wish, self.wanted)
        self._sampled_at = now

        while self._wishes and self._wishes[-1][1] <= wish:
            self._wishes.pop()
        self._wishes.append((now, wish))
        while self._wishes[0][0] <= now - rules.idle_seconds:
            self._wishes.popleft()

        lately_used = self.wanted > 0 and sample.idle_seconds < rules.idle_seconds
        wanted = max(self._wishes[0][1], int(lately_used), rules.min_replicas)
        self.wanted = min(wanted, rules.max_replicas)
        return self.wanted
