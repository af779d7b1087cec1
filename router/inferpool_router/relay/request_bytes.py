"""The request as it goes to a worker."""

import re

import msgspec

from inferpool_router.relay.call import Call
from inferpool_router.upstream.connection import Buffer
from inferpool_router.upstream.origin import Origin

_EMPTY_OBJECT = re.compile(rb"[^{]*+\{\s*+\}")
_HEAD = b"%b %b%b HTTP/1.1\r\nhost: %b\r\n%bx-request-id: %b\r\ncontent-length: %d\r\n\r\n"


def request_bytes(call: Call, origin: Origin, model: str) -> tuple[bytes, list[Buffer]]:
    request, headers = call.request, call.headers.forwarded
    if call.needs.lacks_model:
        body = _with_model(call.body.content, model)
        length = sum(map(len, body))
    else:
        body, length = [call.body.sent], len(call.body.sent)
        if call.body.encoding:
            headers += b"content-encoding: %b\r\n" % call.body.encoding
    method, target = request.method.encode(), request.raw_path.encode(errors="surrogateescape")
    head = _HEAD % (method, origin.base_path, target, origin.host, headers, call.request_id, length)
    return head, body


def _with_model(content: bytes | bytearray, model: str) -> list[Buffer]:
    """As the last key, so that it wins over a `"model": null`."""
    end, view = content.rindex(b"}"), memoryview(content)
    comma = b"" if _EMPTY_OBJECT.match(content) else b","
    return [view[:end], b'%b"model":%b' % (comma, msgspec.json.encode(model)), view[end:]]
