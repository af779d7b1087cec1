"""What the operator reports at /metrics."""

from prometheus_client import Counter, Gauge, Histogram

RECONCILE_SECONDS = Histogram("inferpool_operator_reconcile_seconds", "Time to reconcile a pool.")
RECONCILE_ERRORS = Counter("inferpool_operator_reconcile_errors", "Reconciles that failed.")
WRITES = Counter("inferpool_operator_writes", "Requests to change an object.", ["resource"])
POOLS = Gauge("inferpool_operator_pools", "Pools that the operator knows.")
