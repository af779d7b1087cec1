"""Whose request is being served."""

from contextvars import ContextVar

from inferpool.keys.tenant import ANYONE, Tenant

# Set once the key is checked. The request's tasks and threads inherit it; the engine's does not.
CALLER: ContextVar[Tenant] = ContextVar("caller", default=ANYONE)
