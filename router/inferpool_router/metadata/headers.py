"""A request's headers: those that steer the router, and those that go on to the worker."""

from binascii import hexlify
from collections.abc import Iterable
from random import getrandbits
from urllib.parse import quote
from uuid import uuid4

from inferpool.errors import ApiError
from inferpool.names import REQUEST_ID_HEADER, SESSION_HEADER

HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization"}
    | {b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
)
# Between routers and workers only. Dropped on the way in, so callers cannot forge them.
OWN_PREFIX = b"x-inferpool-"

_ROUTING_PREFIXES = (b"x-route-", b"x-sglang-omni-route-")
_REQUEST_IDS = (b"x-sglang-omni-request-id", REQUEST_ID_HEADER.encode(), b"x-correlation-id")
_SESSION = SESSION_HEADER.encode()
# The relay writes these itself, or has dealt with them.
_NOT_FORWARDED = HOP_BY_HOP | {
    *(b"host", b"content-length", b"content-encoding", b"expect"),
    REQUEST_ID_HEADER.encode(),
}
_MAX_ID_LENGTH = 256
# A tenth of the cost of `uuid4` for each request. The id is a label, never a secret.
_ID_MIDDLE = str(uuid4())[8:24].encode()


class Headers:
    """Sorts the headers in one pass."""

    __slots__ = ("forwarded", "routing", "values")

    def __init__(self, raw: Iterable[tuple[bytes, bytes]]) -> None:
        values: dict[bytes, bytes] = {}
        routing: list[tuple[str, str]] = []
        forwarded = []
        for header in raw:
            name = header[0].lower()
            values[name] = header[1]
            if name in _NOT_FORWARDED:
                continue
            if name[0] == 120:  # "x", which spares most headers the two tests below
                if name.startswith(_ROUTING_PREFIXES):
                    routing.append((name.decode(), _text(header[1])))
                    continue
                if name.startswith(OWN_PREFIX):
                    continue
            forwarded.append(b": ".join(header))
        if b"connection" in values:
            forwarded = without_named(forwarded, values[b"connection"])
        forwarded.append(b"")
        # By lower-case name.
        self.values = values
        # Name and trimmed value of each `x-route-…` header, in either spelling.
        self.routing = routing
        self.forwarded = b"\r\n".join(forwarded)

    def request_id(self, from_body: str | None = None) -> bytes:
        for name in _REQUEST_IDS:
            if name in self.values and (value := self.values[name].strip()):
                return value
        if from_body and (text := from_body.strip()[:_MAX_ID_LENGTH]):
            return header_safe(text)
        digits = hexlify(getrandbits(80).to_bytes(10))
        return digits[:8] + _ID_MIDDLE + digits[8:]

    def session_id(self) -> str:
        return _text(self.values[_SESSION]) if _SESSION in self.values else ""


def without_named(lines: list[bytes], connection: bytes) -> list[bytes]:
    """Drop the header lines that a `Connection` header declares hop-by-hop."""
    if connection in (b"keep-alive", b"close"):
        return lines
    named = tuple(name.strip() + b":" for name in connection.lower().split(b","))
    return [line for line in lines if not line.lower().startswith(named)]


def header_safe(text: str) -> bytes:
    """Percent-encodes what could end a header line."""
    return (text if text.isascii() and text.isprintable() else quote(text)).encode()


def bad_header(name: str, problem: str) -> ApiError:
    return ApiError(400, f"the header {name} {problem}", code="invalid_header", param=name)


def _text(value: bytes) -> str:
    return value.decode(errors="replace").strip()
