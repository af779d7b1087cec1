"""Finds the parts of a multipart form in place. Router and worker must read it the same way."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inferpool.errors import ApiError

_MAX_PART_HEAD = 16 << 10
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:([^\r\n]*)", re.IGNORECASE)
_PARAMETER = re.compile(rb';\s*+([\w*]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^;\s]*+))')


class Part(NamedTuple):
    name: bytes | None
    is_file: bool
    # Where its value is in the body.
    start: int
    end: int


def parts_of(data: bytes | bytearray, content_type: bytes, most: int) -> Iterator[Part]:
    if not (boundary := _parameters(content_type).get(b"boundary")):
        raise malformed("its content type names no boundary")
    delimiter = b"\r\n--" + boundary
    # The first delimiter needs no line break before it.
    start = -2 if data.startswith(delimiter[2:]) else data.find(delimiter)
    if start == -1:
        raise malformed("its boundary does not occur in it")
    for _ in range(most + 1):
        start += len(delimiter)
        if data.startswith(b"--", start):
            return
        end = data.find(delimiter, start)
        if end == -1:
            raise malformed("it is cut short before its closing boundary")
        blank_line = data.find(b"\r\n\r\n", start, min(end + 2, start + _MAX_PART_HEAD))
        if blank_line == -1:
            raise malformed("the headers of a part do not end")
        disposition = _DISPOSITION.search(bytes(data[start:blank_line]))
        given = _parameters(disposition[1]) if disposition else {}
        yield Part(given.get(b"name"), b"filename" in given, min(blank_line + 4, end), end)
        start = end
    raise malformed(f"it has more than {most} parts")


def _parameters(header: bytes) -> dict[bytes, bytes]:
    """Not by the `email` package, which raises on some headers and is slow on others."""
    return {key.lower(): quoted or bare for key, quoted, bare in _PARAMETER.findall(header)}


def malformed(problem: str) -> ApiError:
    return ApiError(400, f"the multipart body is malformed: {problem}", code="invalid_multipart")
