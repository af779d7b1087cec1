"""Receives a request's body, within the size limit and the memory budget."""

from aiohttp import StreamReader, web

from inferpool.compression import compression_of, expanded
from inferpool.errors import ApiError
from inferpool.slow_callers import keeping_pace
from inferpool_router.metadata import pieces
from inferpool_router.metadata.pieces import Pieces
from inferpool_router.server.memory import MIB, MemoryBudget


class Body:
    """Holds its share of the budget until `release`."""

    __slots__ = ("_budget", "_charged", "_limit", "content", "encoding", "sent")

    def __init__(self, budget: MemoryBudget, limit: int) -> None:
        self._budget = budget
        self._limit = limit
        self._charged = 0
        # As the caller sent it, with its Content-Encoding; and decompressed.
        self.sent: Pieces = []
        self.encoding = b""
        self.content = self.sent

    @property
    def size(self) -> int:
        return sum(map(len, self.content))

    async def receive(self, request: web.BaseRequest, headers: dict[bytes, bytes]) -> None:
        if declared := int(headers.get(b"content-length", 0)):
            if declared > self._limit:
                raise self._too_large()
            if not self._budget.try_take(declared):
                await self._budget.wait_for(declared)
            self._charged = declared
        stream = request.content
        if declared and stream.is_eof():
            # `read_nowait` would run the HTTP parser again, at a twentieth of a request's cost.
            self.sent.append(b"".join(stream._buffer))
            stream._buffer.clear()
        elif request.body_exists:
            if headers.get(b"expect", b"").lower() == b"100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            await self._arrive(stream, declared)
        if b"content-encoding" in headers and self.sent:
            self.encoding = headers[b"content-encoding"]
            if compression := compression_of(self.encoding.decode(errors="replace")):
                self.content = await self._decompress(compression)

    def release(self) -> None:
        if charged := self._charged:
            self.sent = self.content = []
            self._charged = 0
            self._budget.give_back(charged)

    async def _arrive(self, stream: StreamReader, declared: int) -> None:
        size = 0
        try:
            async with keeping_pace(declared) as arrived:
                while not stream.at_eof():
                    piece, _ = await stream.readchunk()
                    if not declared:
                        self._charge(len(piece), size)
                    pieces.add(self.sent, piece)
                    arrived(len(piece))
                    size += len(piece)
        except web.RequestPayloadError:
            raise ApiError(400, "the request body's framing is broken") from None

    async def _decompress(self, compression: str) -> Pieces:
        content: Pieces = []
        size = 0
        async for piece in expanded(self.sent, compression):
            self._charge(len(piece), size)
            pieces.add(content, piece)
            size += len(piece)
        return content

    def _charge(self, more: int, so_far: int) -> None:
        if so_far + more > self._limit or self._charged + more > self._budget.largest_body:
            raise self._too_large()
        self._budget.grow(more, self._charged + more)
        self._charged += more

    def _too_large(self) -> ApiError:
        message = f"the request body is over this router's limit of {self._limit / MIB:g} MiB"
        return ApiError(413, message, code="payload_too_large")
