"""The head of a worker's reply: what it tells the router, and what goes on to the caller."""

from inferpool.names import LOAD_HEADER, REQUEST_ID_HEADER
from inferpool.resumption import HEADER as RESUME_HEADER
from inferpool_router.metadata.headers import HOP_BY_HOP, OWN_PREFIX, without_named
from inferpool_router.upstream.connection import ReplyHeaders

_LOAD = LOAD_HEADER.encode()
_RESUME = RESUME_HEADER.encode()
_NOT_FORWARDED = HOP_BY_HOP | {b"content-length", REQUEST_ID_HEADER.encode()}


class ReplyHead:
    __slots__ = ("forwarded", "has_events", "has_notes", "length", "load", "status")

    def __init__(self, status: int, headers: ReplyHeaders) -> None:
        self.status = status
        values = {}
        lines = []
        for header in headers:
            name = header[0].lower()
            values[name] = header[1]
            if name not in _NOT_FORWARDED and not (name[0] == 120 and name.startswith(OWN_PREFIX)):
                lines.append(b": ".join(header))
        if b"connection" in values:
            lines = without_named(lines, values[b"connection"])
        lines.append(b"")
        self.forwarded = b"\r\n".join(lines)
        self.length = int(values[b"content-length"]) if b"content-length" in values else None
        load = values.get(_LOAD)
        self.load = int(load) if load and len(load) < 8 and load.isdigit() else None
        # Compressed events cannot be told apart, and pass as plain bytes.
        self.has_events = (
            values.get(b"content-type", b"")[:17].lower() == b"text/event-stream"
            and values.get(b"content-encoding", b"identity") == b"identity"
        )
        self.has_notes = self.has_events and status == 200 and _RESUME in values
