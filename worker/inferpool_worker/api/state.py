"""What every handler shares: the loaded model, and how busy the worker is."""

import secrets
import time
from collections import Counter

from aiohttp import web

from inferpool.capabilities import CHAT, Load
from inferpool.errors import ApiError
from inferpool.keys.gate import Gate
from inferpool.keys.tenant import Tenant
from inferpool_worker.api.session_store import SessionStore
from inferpool_worker.encoders.text_encoder import TextEncoder
from inferpool_worker.schema import invalid
from inferpool_worker.served import Served, TextModel
from inferpool_worker.settings import Settings
from inferpool_worker.tenancy import CALLER


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.gate = Gate(settings.keys) if settings.keys else None
        self.names = [*settings.names, *settings.adapter]
        self.worker_id = secrets.token_hex(6)
        self.sessions = SessionStore(self.worker_id, settings.max_sessions)
        self.revision: str | None = None
        self.draining = False
        self.in_flight = 0
        # Of each tenant that has requests in flight.
        self.body_bytes: Counter[Tenant] = Counter()
        self.last_busy = time.monotonic()
        self._served: Served | None = None

    def become_ready(self, served: Served, revision: str | None) -> None:
        self._served, self.revision, self.last_busy = served, revision, time.monotonic()

    @property
    def loaded(self) -> bool:
        return self._served is not None

    @property
    def served(self) -> Served:
        if self._served is None:
            raise ApiError(503, "the model is loading", code="model_loading", retry_after=1)
        return self._served

    def load(self) -> Load:
        running = min(self.in_flight, self._served.concurrency if self._served else 0)
        idle = 0.0 if self.in_flight else time.monotonic() - self.last_busy
        return Load(running, self.in_flight - running, idle)

    def require(self, name: str | None, capability: str | None = None) -> Served:
        """The model that a request names. With only one loaded, None stands for it."""
        tenant, own = CALLER.get(), self.settings.names
        tenant.require(next(filter(tenant.may_use, own), own[0]) if name is None else name)
        if name is not None and name not in self.names:
            known = ", ".join(filter(tenant.may_use, self.names))
            message = f"the model {name[:256]!r} is not served here; try {known}"
            raise ApiError(404, message, param="model", code="model_not_found")
        if capability and capability not in self.served.capabilities:
            raise invalid("model", f"lacks the capability {capability}", "unsupported_capability")
        return self.served

    def text_model(self, name: str | None) -> TextModel:
        model = self.require(name, CHAT).text
        assert model is not None
        return model

    def text_encoder(self, name: str, capability: str) -> TextEncoder:
        encoder = self.require(name, capability).text_encoder
        assert encoder is not None
        return encoder


STATE = web.AppKey("state", State)
# When the request arrived, by time.monotonic.
ARRIVAL = web.RequestKey("arrival", float)
# Whose caches and sessions the request may use. Without keys there is a single tenant.
TENANT = web.RequestKey("tenant", str)
BODY = web.RequestKey("body", bytearray)
