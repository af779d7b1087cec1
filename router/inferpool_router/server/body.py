"""Receives a request's body, within the size limit and the memory budget."""

import asyncio
import zlib

from aiohttp import web

from inferpool.errors import ApiError
from inferpool_router.server.memory import MIB, MemoryBudget

# A sender holds memory that others may be waiting for, so it must keep up a pace.
_SECONDS_PER_MIB = 60
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class Body:
    """Holds its share of the budget until `release`."""

    __slots__ = ("_budget", "_charged", "_limit", "content", "encoding", "sent")

    def __init__(self, budget: MemoryBudget, limit: int) -> None:
        self._budget = budget
        self._limit = limit
        self._charged = 0
        # As the caller sent it, with its Content-Encoding; and decompressed.
        self.sent: bytes | bytearray = b""
        self.encoding = b""
        self.content: bytes | bytearray = b""

    async def receive(self, request: web.BaseRequest, headers: dict[bytes, bytes]) -> None:
        if declared := int(headers.get(b"content-length", 0)):
            if declared > self._limit:
                raise self._too_large()
            if not self._budget.try_take(declared):
                await self._budget.wait_for(declared)
            self._charged = declared
        if declared and request.content.is_eof():
            self.sent = self.content = request.content.read_nowait()
        elif request.body_exists:
            if headers.get(b"expect", b"").lower() == b"100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.sent = self.content = await self._arrive(request, charged=bool(declared))
        if b"content-encoding" in headers and self.sent:
            self.encoding = headers[b"content-encoding"]
            self.content = await self._decompress()

    def release(self) -> None:
        if self._charged:
            self.sent = self.content = b""
            charged, self._charged = self._charged, 0
            self._budget.give_back(charged)

    async def _arrive(self, request: web.BaseRequest, charged: bool) -> bytearray:
        data = bytearray()
        try:
            while not request.content.at_eof():
                goal = len(data) + MIB
                async with asyncio.timeout(_SECONDS_PER_MIB):
                    while len(data) < goal and not request.content.at_eof():
                        piece, _ = await request.content.readchunk()
                        if not charged:
                            self._charge(len(piece), len(data))
                        data += piece
        except TimeoutError:
            raise ApiError(408, "the request body arrived too slowly", code="timeout") from None
        except web.RequestPayloadError:
            raise ApiError(400, "the request body's framing is broken") from None
        return data

    async def _decompress(self) -> bytes | bytearray:
        encoding = self.encoding.strip().lower().decode(errors="replace")
        if encoding in ("", "identity"):
            return self.sent
        if encoding not in ("gzip", "x-gzip", "deflate"):
            message = f"the content encoding {encoding!r} is not supported; use gzip or deflate"
            raise ApiError(415, message, code="unsupported_encoding")
        content, inflater = bytearray(), zlib.decompressobj(_ZLIB_OR_GZIP)
        try:
            for start in range(0, len(self.sent), MIB):
                pending = bytes(self.sent[start : start + MIB])
                while piece := inflater.decompress(pending, MIB):
                    self._charge(len(piece), len(content))
                    content += piece
                    pending = inflater.unconsumed_tail
                    await asyncio.sleep(0)
                if inflater.unused_data:
                    raise zlib.error("more data follows its end")
            if not inflater.eof:
                raise zlib.error("it is cut short")
        except zlib.error as error:
            message = f"the request body is not valid {encoding}: {error}"
            raise ApiError(400, message, code="invalid_encoding") from None
        return content

    def _charge(self, more: int, so_far: int) -> None:
        if so_far + more > self._limit or self._charged + more > self._budget.largest_body:
            raise self._too_large()
        self._budget.grow(more, self._charged + more)
        self._charged += more

    def _too_large(self) -> ApiError:
        message = f"the request body is over this router's limit of {self._limit / MIB:g} MiB"
        return ApiError(413, message, code="payload_too_large")
