"""A pool's status. As with the spec, the docstrings become the CRD's descriptions."""

from typing import Literal

from pydantic import ConfigDict

from inferpool.pool import Schema


class _StatusSchema(Schema):
    # A later release may have written more.
    model_config = ConfigDict(extra="ignore", validate_by_name=True)


class Condition(_StatusSchema):
    type: str
    """Ready, UpToDate, Degraded or NameConflict."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, in one word."""
    message: str = ""
    """The cause, for people."""
    observed_generation: int | None = None
    """The generation of the spec that this condition is about."""
    last_transition_time: str | None = None
    """When `status` last changed."""


class Summary(_StatusSchema):
    ready: str = ""
    """Ready and wanted workers."""
    capabilities: str = ""
    """The capabilities on one line."""
    state: str = ""
    """The reason of the condition that matters most now."""


class PoolStatus(_StatusSchema):
    observed_generation: int | None = None
    """The generation of the spec that this status is about."""
    conditions: list[Condition] = []
    """Whether the pool serves, and if not, why."""
    replicas: int = 0
    """Workers that exist and are not stopping."""
    ready_replicas: int = 0
    """Workers that take requests."""
    desired_replicas: int = 0
    """Workers wanted, by `spec.replicas` or by autoscaling."""
    selector: str | None = None
    """The label selector of the workers' pods, for an HPA."""
    capabilities: list[str] | None = None
    """What the workers offer. Kept while the pool sleeps."""
    capabilities_of: str | None = None
    """A fingerprint of the spec with which `capabilities` were found."""
    revision: str | None = None
    """The commit that all workers serve, for a model from hf://."""
    revision_of: str | None = None
    """The `spec.model` that `revision` belongs to."""
    summary: Summary = Summary()
    """The columns of `kubectl get`."""

    def condition(self, kind: str) -> Condition | None:
        return next((found for found in self.conditions if found.type == kind), None)
