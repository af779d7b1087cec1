"""What an ended request leaves in the metrics and the log."""

import logging
import time
from dataclasses import dataclass

from inferpool.keys.tenant import ANYONE, Tenant
from inferpool.logs import fields
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.metrics import Metrics
from inferpool_router.relay.call import CALLER_LEFT, Call

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Records:
    fleet: Fleet
    metrics: Metrics
    # Whether requests that succeed are logged too.
    access_log: bool

    def add(self, call: Call, tenant: Tenant, refusal: str | None) -> None:
        if lease := call.lease:
            labels = lease.model, lease.pool.name, lease.worker.name, call.status
        else:
            asked = call.needs.model if hasattr(call, "needs") else None
            known = asked if asked and asked in self.fleet.catalog.listings else ""
            labels = known, "", "", call.status
        self.metrics.requests[labels] += 1
        if tenant is not ANYONE:
            self.metrics.tenant_requests[tenant.name, call.status] += 1
        if call.status >= 400 or self.access_log:
            details = fields(
                request_id=request_id_of(call),
                path=call.path[:200],
                **dict(zip(("model", "pool", "worker", "status"), labels, strict=True)),
                tenant=tenant.name or None,
                attempts=call.attempts,
                seconds=round(time.monotonic() - call.started, 4),
                error=refusal,
            )
            log.log(
                logging.WARNING if call.status > CALLER_LEFT else logging.INFO,
                "request",
                extra=details,
            )


def request_id_of(call: Call) -> str:
    call.request_id = call.request_id or call.headers.request_id()
    return call.request_id.decode(errors="replace")
