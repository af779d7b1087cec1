"""A tenant in one running server: its limits, and how much of them it uses here."""

import math
from time import monotonic

from inferpool.errors import RATE_LIMIT_EXCEEDED, ApiError
from inferpool.keys.key_file import TenantEntry


class Tenant:
    def __init__(self, name: str) -> None:
        self.name = name
        self.limits = TenantEntry()
        self.in_flight = 0
        # Requests that count against the rate. They leak away at that rate.
        self._spent = 0.0
        self._spent_at = 0.0

    def may_use(self, model: str) -> bool:
        return self.limits.models is None or model in self.limits.models

    def require(self, model: str) -> None:
        """The refusal is the same whether the model exists or not."""
        if not self.may_use(model):
            allowed = ", ".join(sorted(self.limits.models or ())) or "no model"
            message = f"this API key may not use {model[:256]!r}; it may use {allowed}"
            raise ApiError(403, message, code="model_not_allowed", param="model")

    def enter(self) -> None:
        """Counts a request until `leave`, or raises. A refused one counts against nothing."""
        most = self.limits.max_concurrency
        if most and self.in_flight >= most:
            raise self._over(f"{most} requests at once", retry_after=1)
        if rate := self.limits.requests_per_minute:
            now = monotonic()
            spent = min(max(self._spent - (now - self._spent_at) * rate / 60, 0), rate) + 1
            if spent > rate:
                raise self._over(f"{rate} requests a minute", (spent - rate) * 60 / rate)
            self._spent, self._spent_at = spent, now
        self.in_flight += 1

    def leave(self) -> None:
        self.in_flight -= 1

    def _over(self, limit: str, retry_after: float) -> ApiError:
        message = f"the tenant {self.name} is at its limit of {limit}"
        return ApiError(429, message, code=RATE_LIMIT_EXCEEDED, retry_after=math.ceil(retry_after))


# Every caller, where keys are off.
ANYONE = Tenant("")


def outranks(newcomer: Tenant, newcomer_has: float, holder: Tenant, holder_has: float) -> bool:
    """Whether the holder should yield something of which there is too little.

    `newcomer_has` counts what it asks for, so two tenants never take one thing back and forth.
    """
    return (newcomer.limits.priority, -newcomer_has) > (holder.limits.priority, -holder_has)
