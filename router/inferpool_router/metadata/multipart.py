"""What a multipart form needs. It is searched in place; the file in it is never copied."""

from inferpool.capabilities import STREAMING
from inferpool.forms import parts_of
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.routes import Route

_MAX_PARTS = 1000
_MAX_VALUE = 1024


def read_multipart(data: bytes | bytearray, route: Route, content_type: bytes) -> Needs:
    needs = Needs(route.requires)
    for name, is_file, start, end in parts_of(data, content_type, _MAX_PARTS):
        value = data[start : min(end, start + _MAX_VALUE)]
        if name == b"model" and not is_file:
            needs.model = value.decode(errors="replace") or None
        elif name == b"stream" and not is_file:
            needs.stream = value.strip().lower() == b"true"
    if needs.stream and route.requires:
        needs.capabilities |= {STREAMING}
    return needs
