"""A worker's address, and the pool of connections to it."""

import asyncio
import os
import socket
import ssl
from functools import cache
from urllib.parse import urlsplit

from inferpool_router.upstream.connection import Connection, ReplyHeaders
from inferpool_router.upstream.outbox import Outbox

CONNECT_SECONDS = 3
_FETCH_SECONDS = 5
_MAX_FETCH_BYTES = 4 << 20
_IDLE_SWEEPS = 40
# A node that vanishes closes nothing. These find that out in about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Unreachable(Exception):
    """No usable answer came. The message says why."""


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class Origin:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._secure = parts.scheme == "https"
        self._address = parts.hostname or "", parts.port or (443 if self._secure else 80)
        self.base_path = parts.path.encode()
        self.host = parts.netloc.encode()
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()

    def reuse(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.closed:
                self._busy.add(connection)
                return connection
        return None

    async def connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                transport, connection = await loop.create_connection(
                    Connection, *self._address, ssl=_tls() if self._secure else None
                )
            if sock := transport.get_extra_info("socket"):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name in _KEEPALIVE.keys() & vars(socket).keys():
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
        except OSError as error:
            raise Unreachable(f"cannot connect: {_describe(error)}") from error
        self._busy.add(connection)
        return connection

    def give_back(self, connection: Connection) -> None:
        """Keeps it if its reply is complete. Otherwise closing it stops the worker's work."""
        self._busy.discard(connection)
        if connection.reusable:
            connection.idle_sweeps = 0
            self._idle.append(connection)
        else:
            connection.close()

    def sweep(self) -> None:
        """Closes the connections that have been idle for many calls of this."""
        for connection in self._idle:
            connection.idle_sweeps += 1
            if connection.idle_sweeps > _IDLE_SWEEPS:
                connection.close()
        self._idle = [connection for connection in self._idle if not connection.closed]

    def close(self, cause: str) -> None:
        """Requests that are under way fail."""
        for connection in (*self._idle, *self._busy):
            connection.abandon(cause)

    async def get(self, path: str) -> tuple[int, bytes]:
        target = self.base_path + path.encode()
        head = b"GET %b HTTP/1.1\r\nhost: %b\r\n\r\n" % (target, self.host)
        while True:
            connection = self.reuse() or await self.connect()
            reply = _WholeReply()
            try:
                connection.send(head, [], reply, Outbox())
                async with asyncio.timeout(_FETCH_SECONDS):
                    await reply.done.wait()
            except TimeoutError:
                raise Unreachable(f"{path} gave no answer in {_FETCH_SECONDS} s") from None
            finally:
                self.give_back(connection)
            if reply.failure is None:
                return reply.status, bytes(reply.body)
            if not connection.was_stale:
                raise Unreachable(reply.failure)


class _WholeReply:
    def __init__(self) -> None:
        self.done = asyncio.Event()
        self.status = 0
        self.body = bytearray()
        self.failure: str | None = None

    def on_head(self, status: int, headers: ReplyHeaders) -> None:
        self.status = status

    def on_body(self, data: bytes, last: bool) -> None:
        self.body += data
        if len(self.body) > _MAX_FETCH_BYTES:
            self.on_failure("its reply is too long")
        elif last:
            self.done.set()

    def on_failure(self, cause: str) -> None:
        self.failure = cause
        self.done.set()


def _describe(error: OSError) -> str:
    if isinstance(error, ssl.SSLError | socket.gaierror) or not error.errno:
        return str(error) or "timed out"
    return os.strerror(error.errno)
