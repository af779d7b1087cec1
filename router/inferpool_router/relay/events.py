"""Server-sent events. Only whole ones are passed on, so that an error can follow any of them."""

import msgspec

from inferpool.errors import ApiError

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
MAX_EVENT_BYTES = 32 << 20
# What the last event of a complete stream holds, on the routes whose protocol says so.
_FINAL_WORDS = {
    "/v1/chat/completions": (b"[DONE]", b'"error"'),
    "/v1/completions": (b"[DONE]", b'"error"'),
    "/v1/messages": (b"message_stop", b'"error"'),
    "/v1/responses": (b"response.completed", b"response.incomplete", b"response.failed", b"[DONE]"),
}


class Events:
    __slots__ = ("_latest", "_partial", "_path")

    def __init__(self, path: str) -> None:
        self._path = path
        self._partial = bytearray()
        self._latest = b""

    def whole(self, data: bytes) -> bytes:
        """The events that `data` completes. Raises OverflowError if one never ends."""
        if not self._partial and data[-2:] == b"\n\n":
            self._latest = data
            return data
        searched = max(len(self._partial) - 2, 0)
        self._partial += data
        places = ((self._partial.rfind(blank, searched), len(blank)) for blank in _BLANK_LINES)
        end = max((place + size for place, size in places if place >= 0), default=0)
        if not end:
            if len(self._partial) > MAX_EVENT_BYTES:
                raise OverflowError
            return b""
        self._latest = bytes(self._partial[:end])
        del self._partial[:end]
        return self._latest

    def rest(self) -> bytes:
        return bytes(self._partial)

    def look_complete(self) -> bool:
        """For a stream that has no framing to say so."""
        if self._path not in _FINAL_WORDS:
            return not self._partial.strip()
        return any(word in self._latest + self._partial for word in _FINAL_WORDS[self._path])


def error_event(path: str, error: ApiError) -> bytes:
    """An event that the route's SDKs raise as an error."""
    body = error.body(path)
    if path == "/v1/responses":
        # The protocol wants the fields at the top; OpenAI's SDK raises only on `error`.
        envelope = msgspec.json.decode(body)
        body = msgspec.json.encode({**envelope["error"], "type": "error", **envelope})
    named = path in ("/v1/messages", "/v1/responses")
    return b"%bdata: %b\n\n" % (b"event: error\n" if named else b"", body)
