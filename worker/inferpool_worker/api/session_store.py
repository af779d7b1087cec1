"""Conversations that the worker keeps for its callers."""

import asyncio
import secrets
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from inferpool.errors import ApiError
from inferpool_worker.media.sight import Sight
from inferpool_worker.text.chat_template import Message

PREFIX = "sess-"


@dataclass
class Session:
    messages: list[Message] = field(default_factory=list)
    sights: dict[str, Sight] = field(default_factory=dict)  # that the messages mark
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class SessionStore:
    def __init__(self, worker_id: str, most_per_tenant: int) -> None:
        self._worker_id, self._most = worker_id, most_per_tenant
        self._by_tenant: defaultdict[str, OrderedDict[str, Session]] = defaultdict(OrderedDict)

    def create(self, tenant: str) -> str:
        sessions = self._by_tenant[tenant]
        # Routers find the worker by this part of the id.
        name = f"{PREFIX}{self._worker_id}-{secrets.token_hex(16)}"
        sessions[name] = Session()
        if len(sessions) > self._most:
            sessions.popitem(last=False)
        return name

    def get(self, tenant: str, name: str) -> Session:
        sessions = self._by_tenant[tenant]
        if name not in sessions:
            message = "the session was deleted, was evicted, or ended with its worker"
            raise ApiError(404, message, code="session_not_found")
        sessions.move_to_end(name)
        return sessions[name]

    def delete(self, tenant: str, name: str) -> None:
        self.get(tenant, name)
        del self._by_tenant[tenant][name]
