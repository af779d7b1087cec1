"""Compressed request bodies, which are expanded a piece at a time so that a limit can stop them.

Not by aiohttp, which would also expand the rest of a body that has been refused.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator

from inferpool.errors import ApiError

Buffer = bytes | bytearray | memoryview

_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 1 << 20


def compression_of(content_encoding: str) -> str | None:
    encoding = content_encoding.strip().lower()
    if encoding in ("", "identity"):
        return None
    if encoding not in ("gzip", "x-gzip", "deflate"):
        message = f"the content encoding {encoding[:80]!r} is not supported; use gzip or deflate"
        raise ApiError(415, message, code="unsupported_encoding")
    return encoding


async def expanded(body: Iterable[Buffer], compression: str) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        for pending in _slices(body):
            while piece := inflater.decompress(pending, _PIECE_BYTES):
                yield piece
                pending = inflater.unconsumed_tail
                await asyncio.sleep(0)
            if inflater.unused_data:
                raise zlib.error("more data follows its end")
        if not inflater.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        message = f"the request body is not valid {compression}: {error}"
        raise ApiError(400, message, code="invalid_encoding") from None


def _slices(body: Iterable[Buffer]) -> Iterator[bytes]:
    for piece in body:
        for start in range(0, len(piece), _PIECE_BYTES):
            yield bytes(piece[start : start + _PIECE_BYTES])
