"""The facts about a request that decide where it goes."""

import msgspec

from inferpool.keys.tenant import ANYONE, Tenant

DEFAULT_PRIORITY = 0.5


class Needs(msgspec.Struct, gc=False):
    capabilities: frozenset[str]
    model: str | None = None
    stream: bool = False
    # Requests with the same key share a cached prefix.
    affinity: int | None = None
    # The key stands for more than a short opening line, so it also picks among equal pools.
    established: bool = False
    is_json: bool = False
    # The JSON body names no model, so the router adds the one that it chooses.
    lacks_model: bool = False
    request_id: str | None = None
    priority: float = DEFAULT_PRIORITY
    timeout: float | None = None
    # The identity of the worker that holds the request's stored session.
    session_worker: str | None = None
    extra_route: str | None = None
    tenant: Tenant = ANYONE
    # The models that the tenant could use when the request came. None for all.
    allowed: frozenset[str] | None = None
    # Of a stream that is being resumed: its `Group.weights`, and the pool to wait for.
    weights: str | None = None
    home: tuple[str, str] | None = None
