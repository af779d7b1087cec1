"""One try at one worker. Its reply is written to the caller straight from the read callback.

Nothing goes out before the reply's first bytes are in, and until then the try can be repeated.
After that, only a stream with a journal can go on, in a `Continuation`.
"""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from http import HTTPStatus

from aiohttp import HttpVersion11

from inferpool.errors import ApiError
from inferpool_router.fleet.worker import Worker
from inferpool_router.relay.call import Call
from inferpool_router.relay.events import Events, error_event
from inferpool_router.relay.journal import Allowance, Journal, NotedEvents
from inferpool_router.relay.reply_head import ReplyHead
from inferpool_router.upstream.connection import Connection, ReplyHeaders
from inferpool_router.upstream.outbox import Outbox

# An unstreamed reply is held back up to this size, so that one cut short can be retried too.
_MAX_HELD_BYTES = 1 << 20
_STATUS_LINES = {s.value: b"HTTP/1.1 %d %b\r\n" % (s, s.phrase.encode()) for s in HTTPStatus}
# A 429 with one of these codes is about the caller, and no other worker would say otherwise.
_CALLERS_LIMIT = re.compile(rb'"code"\s*:\s*"(?:rate_limit_exceeded|insufficient_quota)"')
_CHUNKED = b"transfer-encoding: chunked\r\n"


class Outcome(Enum):
    DELIVERED = auto()
    BROKEN = auto()  # after the caller got a part of it
    INTERRUPTED = auto()  # likewise, but it is a stream that can go on
    # After these the caller has got nothing from this worker.
    FULL = auto()
    UNAVAILABLE = auto()  # it answered 503, and so it lives
    FAILED = auto()
    UNREACHED = auto()
    # Of a continuation: the worker is well, and has a reason to refuse this caller.
    LIMITED = auto()  # for now
    REFUSED = auto()


_REFUSALS = {429: Outcome.FULL, 502: Outcome.FAILED, 503: Outcome.UNAVAILABLE}


class Attempt:
    _head: ReplyHead

    def __init__(
        self,
        call: Call,
        worker: Worker,
        connection: Connection,
        outbox: Outbox,
        allowance: Allowance,
        begin: Callable[[Call], bytes],
    ) -> None:
        """`begin` is told when the reply starts, and returns the router's own header lines."""
        self._call = call
        self._worker = worker
        self._connection = connection
        self._outbox = outbox
        self._allowance = allowance
        self._begin = begin
        self._caller = call.request.protocol
        self._events: Events | None = None
        self._held = b""
        self._refused = self._begun = False
        self._draining: asyncio.Task[None] | None = None
        self.cause = ""
        self.done: asyncio.Future[Outcome] = connection.loop.create_future()

    def on_head(self, status: int, headers: ReplyHeaders) -> None:
        head = self._head = ReplyHead(status, headers)
        if head.load is not None:
            self._worker.report(head.load - (self._worker.in_flight - 1), time.monotonic())
        if status in _REFUSALS:
            self._refused = True
        elif head.has_notes:
            call = self._call
            call.journal = call.journal or Journal(self._allowance, call.body.content)
            self._events = NotedEvents(call.path, call.journal)
        elif head.has_events:
            self._events = Events(self._call.path)

    def on_body(self, data: bytes, last: bool) -> None:
        if self.done.done():
            return None
        self._worker.silent_sweeps = 0
        if self._refused:
            return self._on_refusal(data, last)
        if self._events is not None:
            try:
                data = self._events.whole(data)
            except OverflowError:
                return self.on_failure("an event in its stream is too long")
            if last:
                if self._connection.ends_at_close and not self._is_whole(self._events):
                    self._write(data, False)
                    return self.on_failure("it closed the connection")
                data += self._events.rest()
        self._write(data, last)
        return self.done.set_result(Outcome.DELIVERED) if last else None

    def _on_refusal(self, data: bytes, last: bool) -> None:
        status = self._head.status
        self._held += data
        if status == 429 and not last and len(self._held) < _MAX_HELD_BYTES:
            return
        if status == 429 and _CALLERS_LIMIT.search(self._held):
            self._on_callers_limit(last)
        else:
            self._give_up(_REFUSALS.get(status, Outcome.REFUSED))

    def _on_callers_limit(self, last: bool) -> None:
        self._refused = False
        self.on_body(b"", last)

    def _give_up(self, outcome: Outcome) -> None:
        # Its body is left out: it could quote the prompt, and causes are logged.
        self.cause = f"it answered {self._head.status}"
        self.done.set_result(outcome)

    def on_failure(self, cause: str) -> None:
        if self.done.done():
            return
        self.cause = cause
        call, outcome = self._call, Outcome.BROKEN
        if not self._begun:
            outcome = Outcome.FAILED
            if call.journal:
                call.journal.release()
                call.journal = None
        elif call.journal:
            outcome = Outcome.INTERRUPTED
        elif self._events is not None:
            self._write(error_event(call.path, failed_in_mid_stream(cause)), True)
        else:
            call.keep_alive = False  # short of its length, or with no final chunk
        self.done.set_result(outcome)

    def _is_whole(self, events: Events) -> bool:
        return self._head.status != 200 or events.look_complete()

    def _write(self, data: bytes, last: bool) -> None:
        head = b""
        if not self._begun:
            data = self._held + data
            if not last and (not data or self._can_hold(len(data))):
                self._held = data
                return
            self._begun, self._held = True, b""
            head = self._head_for_caller(len(data) if last else None)
        if self._call.chunked:
            data = self._call.framed(data, last)
        transport = self._caller.transport
        if transport is not None:
            self._outbox.write(transport, head + data if head else data)
            if last:
                if self._draining is not None:
                    self._resume()  # or the connection's next request would get no reply
            elif self._caller.writing_paused and self._draining is None:
                self._connection.transport.pause_reading()
                self._draining = asyncio.create_task(self._resume_when_drained())

    def _can_hold(self, size: int) -> bool:
        return (
            self._head.length is not None
            and size < _MAX_HELD_BYTES
            and self._events is None
            and not self._call.needs.stream
        )

    def _head_for_caller(self, whole_length: int | None) -> bytes:
        call, head = self._call, self._head
        call.status = head.status
        own = self._begin(call)
        length = whole_length if head.length is None or head.has_events else head.length
        modern = call.request.version == HttpVersion11
        if length is not None:
            framing = b"" if head.status in (204, 304) else b"content-length: %d\r\n" % length
        else:
            call.chunked = modern
            framing = _CHUNKED if modern else b""
        if not (modern and call.keep_alive and call.request.keep_alive):
            call.keep_alive = False
            framing += b"connection: close\r\n"
        status_line = _STATUS_LINES.get(head.status) or b"HTTP/1.1 %d \r\n" % head.status
        return b"".join((status_line, head.forwarded, own, framing, b"\r\n"))

    async def _resume_when_drained(self) -> None:
        """A slow caller slows its worker down, and fills no buffer here."""
        with suppress(ConnectionError):
            await self._call.request.writer.drain()
        self._draining = None
        if not self.done.done():
            self._resume()

    def _resume(self) -> None:
        if not self._connection.closed:
            self._connection.transport.resume_reading()


class Continuation(Attempt):
    """The rest of a stream whose head and first events the caller has."""

    def on_head(self, status: int, headers: ReplyHeaders) -> None:
        super().on_head(status, headers)
        self._begun = self._head.has_notes
        self._refused = not self._begun

    def on_failure(self, cause: str) -> None:
        if not self.done.done():
            self.cause = cause
            self.done.set_result(Outcome.INTERRUPTED if self._begun else Outcome.FAILED)

    def _on_callers_limit(self, last: bool) -> None:
        self._give_up(Outcome.LIMITED)


def failed_in_mid_stream(cause: str, code: str | None = "worker_failed") -> ApiError:
    return ApiError(502, f"the worker failed in mid-stream: {cause}", code=code)
