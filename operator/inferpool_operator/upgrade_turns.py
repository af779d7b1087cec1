"""When the chart changes every pool's workers, only a few pools roll at a time.

An image that does not work therefore stops at those few, whose old workers go on serving.
"""

from collections.abc import Callable, Iterable

from inferpool_operator.objects import Key


class UpgradeTurns:
    def __init__(self, limit: int, rolling: Iterable[Key], wake: Callable[[Key], None]) -> None:
        self._limit = limit
        self._rolling = set(rolling)
        self._waiting: set[Key] = set()
        self._wake = wake

    def is_open_to(self, pool: Key) -> bool:
        return pool in self._rolling or len(self._rolling) < self._limit

    def record(self, pool: Key, *, holds: bool = False, waits: bool = False) -> None:
        was_full = len(self._rolling) >= self._limit
        (self._rolling.add if holds else self._rolling.discard)(pool)
        (self._waiting.add if waits else self._waiting.discard)(pool)
        if was_full and len(self._rolling) < self._limit:
            for waiting in sorted(self._waiting):
                self._wake(waiting)
