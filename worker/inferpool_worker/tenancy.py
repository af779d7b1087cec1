"""Whose request is being served."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from inferpool.keys.tenant import ANYONE, Tenant

T = TypeVar("T")

# Set once the key is checked. The request's tasks and threads inherit it; the engine's does not.
CALLER: ContextVar[Tenant] = ContextVar("caller", default=ANYONE)


class TenantThreads(ThreadPoolExecutor):
    """As a loop's default executor, it lets no tenant wait behind another's parsing or decoding."""

    def __init__(self) -> None:
        super().__init__()
        self._pools = WeakKeyDictionary[Tenant, ThreadPoolExecutor]()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if (tenant := CALLER.get()) not in self._pools:
            self._pools[tenant] = ThreadPoolExecutor()
        return self._pools[tenant].submit(fn, *args, **kwargs)
