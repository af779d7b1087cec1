"""What discovery finds: pools, and the endpoints of their workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from inferpool.claims import Claim, PoolKey
from inferpool.names import DEFAULT_HOLD_SECONDS, DEFAULT_WEIGHT


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    url: str
    # None for a static worker, whose pool follows from its offer.
    pool: PoolKey | None = None
    # Tells apart two pods that had the same name and address.
    uid: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pool:
    namespace: str = ""
    name: str
    # None for static workers: nothing names their models, and nothing replaces one that fails.
    claim: Claim | None = None
    weight: int = DEFAULT_WEIGHT
    extra_routes: frozenset[str] = frozenset()
    # How long a request waits while the workers are busy, and while none is ready.
    hold_seconds: float
    outage_seconds: float
    # Scaled to zero by hand, so that demand does not wake it.
    switched_off: bool = False
    # Why there may be no worker.
    condition: str = ""

    @classmethod
    def of(cls, resource: Mapping[str, Any]) -> Self:
        """Read an InferencePool."""
        claim, spec = Claim.of(resource), resource["spec"]
        conditions = (resource.get("status") or {}).get("conditions") or ()
        ready: Mapping[str, str] = next((c for c in conditions if c.get("type") == "Ready"), {})
        hold_seconds = spec.get("holdSeconds", DEFAULT_HOLD_SECONDS)
        return cls(
            namespace=claim.namespace,
            name=claim.name,
            claim=claim,
            weight=spec.get("weight", DEFAULT_WEIGHT),
            extra_routes=frozenset(spec.get("extraRoutes") or ()),
            hold_seconds=hold_seconds,
            outage_seconds=hold_seconds,
            switched_off=spec.get("replicas") == 0 and spec.get("autoscaling") is None,
            condition=": ".join(filter(None, (ready.get("reason"), ready.get("message")))),
        )

    @property
    def key(self) -> PoolKey:
        return self.namespace, self.name
