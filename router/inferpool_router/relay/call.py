"""One request on its way through the router."""

import asyncio
import time

from aiohttp import web

from inferpool_router.metadata.headers import Headers
from inferpool_router.metadata.needs import Needs
from inferpool_router.relay.journal import Journal
from inferpool_router.selection.picker import Lease
from inferpool_router.selection.queue import Ticket
from inferpool_router.server.body import Body

# Not a status that is sent: nginx's number for a caller that left before the answer.
CALLER_LEFT = 499


class Call:
    # Known once the body has been read.
    needs: Needs
    # The reply has no length, and goes to the caller in chunks.
    chunked = False
    # Set once a worker has said that the stream can be resumed.
    journal: Journal | None = None

    def __init__(self, request: web.BaseRequest, path: str, body: Body) -> None:
        self.started = time.monotonic()
        self.request = request
        self.path = path
        self.headers = Headers(request.raw_headers)
        self.body = body
        self.request_id = b""
        # How it is going.
        self.attempts = 0
        self.ticket: Ticket | None = None
        self.lease: Lease | None = None
        self.deadline: asyncio.Timeout | None = None
        self.status = CALLER_LEFT
        self.keep_alive = True

    def framed(self, data: bytes, last: bool) -> bytes:
        if not self.chunked:
            return data
        data = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
        return data + b"0\r\n\r\n" if last else data
