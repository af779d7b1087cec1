"""One connection to a worker. It hands a reply on as it arrives, with no task in between."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Protocol, cast

import httptools

from inferpool_router.upstream.outbox import SMALL_BYTES, Outbox

Buffer = bytes | bytearray | memoryview
ReplyHeaders = list[tuple[bytes, bytes]]

_MAX_HEAD_BYTES = 256 << 10
# A large body is written in slices, so that TLS never holds a second copy of it.
_SLICE_BYTES = 4 << 20


class Receiver(Protocol):
    def on_head(self, status: int, headers: ReplyHeaders) -> None: ...

    def on_body(self, data: bytes, last: bool) -> None:
        """Called for each read from the head on, so `data` may be empty."""

    def on_failure(self, cause: str) -> None: ...


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._receiver: Receiver | None = None
        self._headers: ReplyHeaders = []
        self._unsent: deque[memoryview] | None = None
        self._status = self._head_bytes = self._uses = 0
        self._complete = self._keep_alive = self._bodiless = self._paused = False
        self.closed = False
        self.idle_sweeps = 0

    def send(self, head: bytes, body: Sequence[Buffer], receiver: Receiver, outbox: Outbox) -> None:
        self._receiver = receiver
        self._headers = []
        self._status = self._head_bytes = 0
        self._complete = self._keep_alive = False
        self._bodiless = head[0] == 72  # HEAD
        self._uses += 1
        if self.closed:
            self.fail("it closed the connection")
        elif len(body) == 1 and len(body[0]) < SMALL_BYTES:
            outbox.write(self.transport, head + body[0])
        else:
            self._unsent = deque(
                memoryview(part)[start : start + _SLICE_BYTES]
                for part in (head, *body)
                for start in range(0, len(part), _SLICE_BYTES)
            )
            self._write_on()

    @property
    def reusable(self) -> bool:
        # A worker may answer before it has read the whole request.
        return self._keep_alive and not (
            self.closed or self._unsent or self.transport.get_write_buffer_size()
        )

    @property
    def was_stale(self) -> bool:
        """It failed unanswered after an earlier use, as when a keep-alive runs out."""
        return self._uses > 1 and not self._head_bytes

    @property
    def ends_at_close(self) -> bool:
        """The reply has no framing, so its end looks the same as its worker's death."""
        return not any(
            name.lower() == b"content-length"
            or (name.lower() == b"transfer-encoding" and value.lower().endswith(b"chunked"))
            for name, value in self._headers
        )

    def close(self) -> None:
        self._receiver = self._unsent = None
        self.closed = True
        self.transport.abort()

    def _write_on(self) -> None:
        while self._unsent and not self._paused and not self.transport.is_closing():
            self.transport.write(self._unsent.popleft())

    def abandon(self, cause: str) -> None:
        """Fails, and does not pass for stale: a new connection would fare no better."""
        self._uses = 0
        self.fail(cause)

    def fail(self, cause: str) -> None:
        receiver = self._receiver
        self._keep_alive = False
        self.close()
        if receiver is not None:
            receiver.on_failure(cause)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self.loop.call_soon(self._write_on)

    def data_received(self, data: bytes) -> None:
        receiver = self._receiver
        if receiver is None:
            return self.close()
        had_head, pieces = self._status, self._pieces
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if not self._complete:
                return self.fail("its reply is not valid HTTP")
            self._keep_alive = False
        if not had_head:
            self._head_bytes += len(data)
            if not self._status:
                if self._head_bytes > _MAX_HEAD_BYTES:
                    self.fail("its reply's headers are too long")
                return None
            receiver.on_head(self._status, self._headers)
        body = b"".join(pieces)
        pieces.clear()
        if self._complete:
            self._receiver = None
        return receiver.on_body(body, self._complete)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed = True
        receiver = self._receiver
        if receiver is not None and self._status and error is None and self.ends_at_close:
            self._receiver = None
            receiver.on_body(b"", True)
        else:
            self.fail(f"the connection broke: {error}" if error else "it closed the connection")
        del self._parser  # it refers back to this object

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # otherwise a trailer
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self._headers.clear()
        else:
            self._status = status
            self._complete = self._bodiless

    def on_message_complete(self) -> None:
        if self._status:
            self._complete = True
            self._keep_alive = self._parser.should_keep_alive()
