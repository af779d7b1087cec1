"""What a multipart form needs. It is searched in place; the file in it is never copied."""

import re
from collections.abc import Iterator
from email.message import Message

from inferpool.capabilities import STREAMING
from inferpool.errors import ApiError
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.routes import Route

_MAX_PARTS = 1000
_MAX_PART_HEAD = 16 << 10
_MAX_VALUE = 1024
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:([^\r\n]*)", re.IGNORECASE)
_PARAMETER = re.compile(rb';\s*+([\w*]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^;\s]*+))')


def read_multipart(data: bytes | bytearray, route: Route, content_type: bytes) -> Needs:
    needs = Needs(route.requires)
    for name, value in _fields(data, _boundary(content_type)):
        if name == b"model":
            needs.model = value.decode(errors="replace") or None
        elif name == b"stream":
            needs.stream = value.strip().lower() == b"true"
    if needs.stream and route.requires:
        needs.capabilities |= {STREAMING}
    return needs


def _boundary(content_type: bytes) -> bytes:
    header = Message()
    header["content-type"] = content_type.decode("ascii", "replace")
    if not (boundary := header.get_boundary()):
        raise _malformed("its content type names no boundary")
    return boundary.encode()


def _fields(data: bytes | bytearray, boundary: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name and the start of the value of each part that is not a file."""
    delimiter = b"\r\n--" + boundary
    # The first delimiter needs no line break before it.
    start = -2 if data.startswith(delimiter[2:]) else data.find(delimiter)
    if start == -1:
        raise _malformed("its boundary does not occur in it")
    for _ in range(_MAX_PARTS + 1):
        start += len(delimiter)
        if data.startswith(b"--", start):
            return
        end = data.find(delimiter, start)
        if end == -1:
            raise _malformed("it ends before its closing boundary")
        blank_line = data.find(b"\r\n\r\n", start, min(end + 2, start + _MAX_PART_HEAD))
        if blank_line == -1:
            raise _malformed("the headers of a part do not end")
        if name := _field_name(bytes(data[start:blank_line])):
            yield name, bytes(data[blank_line + 4 : min(end, blank_line + 4 + _MAX_VALUE)])
        start = end
    raise _malformed(f"it has more than {_MAX_PARTS} parts")


def _field_name(head: bytes) -> bytes | None:
    disposition = _DISPOSITION.search(head)
    found = _PARAMETER.findall(disposition[1]) if disposition else []
    parameters: dict[bytes, bytes] = {key.lower(): quoted or bare for key, quoted, bare in found}
    return None if b"filename" in parameters else parameters.get(b"name")


def _malformed(problem: str) -> ApiError:
    return ApiError(400, f"the multipart body is malformed: {problem}", code="invalid_multipart")
