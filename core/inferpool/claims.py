"""Who owns a served name. The router and the operator must agree, so both ask here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from inferpool.capabilities import EMBEDDING

PoolKey = tuple[str, str]  # namespace, name


@dataclass(frozen=True)
class Claim:
    """The part of an InferencePool that decides whether it may use its names."""

    namespace: str
    name: str
    created: str
    served_names: tuple[str, ...]
    model: str
    # Both are None until they are known.
    capabilities: frozenset[str] | None = None
    revision: str | None = None

    @classmethod
    def of(cls, pool: Mapping[str, Any]) -> Self:
        """Read an InferencePool as the API server sends it."""
        metadata, spec, status = pool["metadata"], pool["spec"], pool.get("status") or {}
        adapters = [adapter["name"] for adapter in spec.get("adapters") or ()]
        names = [*(spec.get("servedNames") or [metadata["name"]]), *adapters]
        capabilities = status.get("capabilities") or spec.get("capabilities")
        return cls(
            namespace=metadata.get("namespace") or "",
            name=metadata["name"],
            created=metadata.get("creationTimestamp") or "",
            served_names=tuple(dict.fromkeys(names)),
            model=spec["model"],
            capabilities=frozenset(capabilities) if capabilities else None,
            revision=status.get("revision") or None,
        )

    @property
    def key(self) -> PoolKey:
        return self.namespace, self.name


def name_conflicts(claims: Iterable[Claim]) -> dict[PoolKey, dict[str, str]]:
    """For each pool that loses a served name: the names that it loses, each with the reason."""
    owners: defaultdict[str, list[Claim]] = defaultdict(list)
    lost: defaultdict[PoolKey, dict[str, str]] = defaultdict(dict)
    for claim in sorted(claims, key=lambda claim: (claim.created, claim.key)):
        for name in claim.served_names:
            objections = (_objection(owner, claim, name) for owner in owners[name])
            if reason := next(filter(None, objections), None):
                lost[claim.key][name] = reason
            else:
                owners[name].append(claim)
    return dict(lost)


def _objection(owner: Claim, later: Claim, name: str) -> str | None:
    if owner.namespace != later.namespace:
        return f"the name {name!r} belongs to the namespace {owner.namespace}"
    # An owner that has not started yet may turn out to make embeddings.
    owner_embeds = owner.capabilities is None or EMBEDDING in owner.capabilities
    if owner_embeds and EMBEDDING in (later.capabilities or ()) and _differ(owner, later):
        return (
            f"the pool {owner.name} serves {name!r} from another model or revision, "
            "and their embeddings must not be mixed"
        )
    return None


def _differ(one: Claim, other: Claim) -> bool:
    if one.revision and other.revision:
        # A tag and the commit that it names are the same weights.
        same_source = one.model.partition("@")[0] == other.model.partition("@")[0]
        return not same_source or one.revision != other.revision
    return one.model != other.model
