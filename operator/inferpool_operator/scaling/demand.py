"""The requests that routers are holding for each pool, as they last reported them."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable

from inferpool_operator.objects import Key

REPORT_LIFE_SECONDS = 5.0


class Demand:
    def __init__(self) -> None:
        # Oldest first.
        self._reports: OrderedDict[Hashable, tuple[float, dict[Key, int]]] = OrderedDict()
        self._held: dict[Key, int] = defaultdict(int)

    def report(self, router: Hashable, held: dict[Key, int], now: float) -> None:
        """Replaces what this router said before."""
        self._forget_old(now)
        self._withdraw(router)
        self._reports[router] = now, held
        for pool, count in held.items():
            self._held[pool] += count

    def held(self, pool: Key, now: float) -> int:
        self._forget_old(now)
        return self._held.get(pool, 0)

    def _forget_old(self, now: float) -> None:
        while self._reports:
            router, (reported_at, _) = next(iter(self._reports.items()))
            if now - reported_at < REPORT_LIFE_SECONDS:
                return
            self._withdraw(router)

    def _withdraw(self, router: Hashable) -> None:
        _, held = self._reports.pop(router, (0.0, {}))
        for pool, count in held.items():
            self._held[pool] -= count
            if not self._held[pool]:
                del self._held[pool]
