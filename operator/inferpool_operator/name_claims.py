"""Which pools claim each served name, so that a pool is compared with its rivals only."""

from collections import defaultdict

from inferpool.claims import Claim, name_conflicts
from inferpool_operator.objects import Json, Key


class NameClaims:
    def __init__(self) -> None:
        self._claims: dict[Key, Claim] = {}
        self._claimants: dict[str, set[Key]] = defaultdict(set)

    def update(self, key: Key, pool: Json | None) -> set[Key]:
        """Returns the pools whose standing may have changed. `None` is a deleted pool."""
        claim = Claim.of(pool) if pool else None
        if claim == self._claims.get(key):
            return set()
        affected = self._rivals(key)
        if old := self._claims.pop(key, None):
            for name in old.served_names:
                self._claimants[name].discard(key)
                if not self._claimants[name]:
                    del self._claimants[name]
        if claim:
            self._claims[key] = claim
            for name in claim.served_names:
                self._claimants[name].add(key)
        return affected | self._rivals(key)

    def lost_by(self, key: Key) -> dict[str, str]:
        """The names that the pool may not use, each with the reason."""
        return name_conflicts(self._claims[rival] for rival in self._rivals(key)).get(key, {})

    def _rivals(self, key: Key) -> set[Key]:
        names = self._claims[key].served_names if key in self._claims else ()
        return {claimant for name in names for claimant in self._claimants[name]}
