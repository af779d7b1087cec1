"""The request as it goes to a worker."""

import re
import time

import msgspec

from inferpool.resumption import HEADER as RESUME_HEADER
from inferpool_router.metadata.pieces import Pieces, joined
from inferpool_router.relay.call import Call
from inferpool_router.selection.picker import Lease

_EMPTY_OBJECT = re.compile(rb"[^{]*+\{\s*+\}")
_RESUME = RESUME_HEADER.encode() + b": %d %d\r\n"
_HEAD = b"%b %b%b HTTP/1.1\r\nhost: %b\r\n%bx-request-id: %b\r\ncontent-length: %d\r\n\r\n"


def request_bytes(call: Call, lease: Lease) -> tuple[bytes, Pieces]:
    request, headers, body = call.request, call.headers.forwarded, call.body.sent
    origin, needs = lease.worker.origin, call.needs
    if needs.stream and lease.worker.group.weights and not call.journal:
        headers += _RESUME % (0, 0)
    if journal := call.journal:
        headers += _RESUME % (len(journal.notes), (time.monotonic() - call.started) * 1000)
        body = _with_model(journal.body, lease.model) if needs.lacks_model else journal.body
        body = [*body, bytes(journal.notes)]
    elif needs.lacks_model:
        body = _with_model(call.body.content, lease.model)
    elif call.body.encoding:
        headers += b"content-encoding: %b\r\n" % call.body.encoding
    length = len(body[0]) if len(body) == 1 else sum(map(len, body))
    method, target = request.method.encode(), request.raw_path.encode("utf-8", "surrogateescape")
    head = _HEAD % (method, origin.base_path, target, origin.host, headers, call.request_id, length)
    return head, body


def _with_model(content: Pieces, model: str) -> Pieces:
    """As the last key, so that it wins over a `"model": null`."""
    last = joined(content[-1:])
    end, view = last.rindex(b"}"), memoryview(last)
    comma = b"" if len(content) == 1 and _EMPTY_OBJECT.match(last) else b","
    field = b'%b"model":%b' % (comma, msgspec.json.encode(model))
    return [*content[:-1], view[:end], field, view[end:]]
