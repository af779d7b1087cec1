"""Runs a request on the engine, and sends its deltas back in a protocol's shape."""

import asyncio
import dataclasses
import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiohttp import web

from inferpool.errors import ApiError
from inferpool.resumption import HEADER as RESUME_HEADER
from inferpool_worker import metrics
from inferpool_worker.api.resumption import Identity, Notes, asked, refusal
from inferpool_worker.api.state import ARRIVAL, BODY, STATE, TENANT
from inferpool_worker.api.wire import json_response, off_loop
from inferpool_worker.engine.job import Job
from inferpool_worker.events import Block, Cause, Delta, Part
from inferpool_worker.generation import Generation
from inferpool_worker.served import TextModel

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_SCORES_ON_THE_LOOP = 256  # a reply with more is put together on another thread


class Usage(NamedTuple):
    prompt: int
    cached: int
    generated: int
    reasoning: int
    accepted_drafts: int


class Reply(ABC):
    """A protocol's view of one request's answer. `results` holds all that has arrived so far."""

    # Whether its events follow from its deltas, `id` and `created` alone.
    resumable = True

    def __init__(self, model: TextModel, generations: list[Generation]) -> None:
        self.model, self.generations = model, generations
        self.vocabulary = model.markup.vocabulary
        # A resumed reply gets those of the one that it continues, before anything is rendered.
        self.id, self.created = secrets.token_hex(12), int(time.time())
        self.results = [Delta(i) for i in range(sum(g.choices for g in generations))]
        self.unfinished = len(self.results)
        # Called once the last choice has ended, and before the caller can know.
        self.on_finish: Callable[[], None] = lambda: None

    async def next_deltas(self, job: Job) -> list[Delta]:
        return await job.next_deltas()

    def record(self, delta: Delta) -> None:
        if not delta.interim:
            self.results[delta.index].extend(delta)
        if delta.finish and not delta.interim:
            self.unfinished -= 1
            if not self.unfinished:
                self.on_finish()

    @property
    def usage(self) -> Usage:
        firsts = self.results[:: self.generations[0].choices]
        return Usage(
            prompt=sum(generation.input_tokens for generation in self.generations),
            cached=sum(result.cached_tokens for result in firsts),
            generated=sum(len(result.tokens) for result in self.results),
            reasoning=sum(result.reasoning_tokens for result in self.results),
            accepted_drafts=sum(result.accepted_drafts for result in self.results),
        )

    @abstractmethod
    def whole(self) -> object:
        """The body of an unstreamed reply."""

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def events(self, delta: Delta) -> bytes:
        """For a delta that has just been recorded."""

    def closing(self) -> bytes:
        return b""

    @abstractmethod
    def failure(self, error: ApiError) -> bytes:
        """Ends a stream in place of `closing`."""


class BlockReply(Reply):
    """For protocols that stream a single choice as blocks which open, grow and close."""

    def __init__(self, model: TextModel, generations: list[Generation]) -> None:
        super().__init__(model, generations)
        self.position = -1  # of the open block
        self._open: Block | None = None
        self._texts: list[str] = []

    def events(self, delta: Delta) -> bytes:
        events = []
        for block in delta.blocks():
            if (
                self._open is None
                or block.part is Part.CALL
                or (block.part not in (self._open.part, Part.ARGUMENTS))
            ):
                events.append(self._close_block(last=False))
                self.position, self._open = self.position + 1, block._replace(text="")
                events.append(self.block_opened(self._open))
            if block.text:
                self._texts.append(block.text)
                events.append(self.block_grew(self._open, block.text, delta))
        if delta.finish:
            events.append(self._close_block(last=True))
        return b"".join(events)

    def _close_block(self, *, last: bool) -> bytes:
        text, self._texts = "".join(self._texts), []
        return self.block_closed(self._open._replace(text=text), last) if self._open else b""

    @abstractmethod
    def block_opened(self, block: Block) -> bytes: ...

    @abstractmethod
    def block_grew(self, block: Block, text: str, delta: Delta) -> bytes: ...

    @abstractmethod
    def block_closed(self, block: Block, last: bool) -> bytes: ...


def _deadline(request: web.Request, timeout: float | None) -> float:
    longest = request.app[STATE].settings.request_timeout
    arrival = request[ARRIVAL] - asked(request).seconds_spent
    return arrival + min(timeout or math.inf, longest or math.inf)


@asynccontextmanager
async def in_time(request: web.Request, timeout: float | None) -> AsyncIterator[None]:
    """For work that comes before the engine, which watches the deadline from there on."""
    seconds = _deadline(request, timeout) - time.monotonic()
    try:
        async with asyncio.timeout(seconds if seconds < math.inf else None):
            yield
    except TimeoutError:
        raise ApiError(504, "the timeout passed before any token", code="timeout") from None


async def respond(
    request: web.Request,
    reply: Reply,
    *,
    stream: bool,
    timeout: float | None,
    priority: float = 0.5,
) -> web.StreamResponse:
    notes = await _notes(request, reply, stream)
    generations = notes.generations() if notes else reply.generations
    generations = [dataclasses.replace(g, tenant=request[TENANT]) for g in generations]
    job = Job(generations, _deadline(request, timeout), priority)
    with reply.model.engine.running(job):
        try:
            if notes and notes.replayed_deltas:
                deltas = await _catch_up(reply, job, notes.replayed_deltas)
                return await _stream(request, reply, job, b"", deltas, notes)
            return await send(request, reply, job, stream, notes)
        finally:
            usage = reply.usage
            metrics.PROMPT_TOKENS.inc(usage.prompt if job.started else 0)
            metrics.CACHED_TOKENS.inc(usage.cached)
            metrics.GENERATED_TOKENS.inc(usage.generated)
            metrics.ACCEPTED_DRAFTS.inc(usage.accepted_drafts)


async def _notes(request: web.Request, reply: Reply, stream: bool) -> Notes | None:
    """For a stream that is to be resumable."""
    size = asked(request).notes_bytes
    able = stream and reply.resumable and not reply.generations[0].beams
    if size and not able:
        raise refusal("this kind of request cannot be resumed")
    if not (able and RESUME_HEADER in request.headers):
        return None
    notes = Notes(Identity(reply.id, reply.created), reply.generations)
    if size:
        await off_loop(request, lambda: notes.read(request[BODY][-size:], reply.vocabulary.size))
        reply.id, reply.created = notes.identity.id, notes.identity.created
    return notes


async def _catch_up(reply: Reply, job: Job, count: int) -> list[Delta]:
    """Renders again, and drops, what the caller has had. Returns new deltas that came meanwhile."""
    reply.opening()
    new = []
    while count:
        for delta in await reply.next_deltas(job):
            if delta.replayed:
                reply.record(delta)
                reply.events(delta)
                count -= 1
            elif count and delta.finish and delta.finish.cause is Cause.DEADLINE:
                raise ApiError(504, "the timeout passed before any new token", code="timeout")
            else:
                new.append(delta)
    return new


async def send(
    request: web.Request, reply: Reply, job: Job, stream: bool, notes: Notes | None = None
) -> web.StreamResponse:
    # Nothing is sent before the first token, so that an early failure has its own status.
    deltas = await reply.next_deltas(job)
    metrics.FIRST_TOKEN_SECONDS.observe(time.monotonic() - request[ARRIVAL])
    if stream:
        return await _stream(request, reply, job, reply.opening(), deltas, notes)
    return await _collect(reply, job, deltas)


async def _collect(reply: Reply, job: Job, deltas: list[Delta]) -> web.Response:
    while True:
        for delta in deltas:
            reply.record(delta)
        if not reply.unfinished:
            break
        deltas = await reply.next_deltas(job)
    scored = sum(len(result.scores) + len(result.prompt_scores) for result in reply.results)
    many = scored > _SCORES_ON_THE_LOOP
    return json_response(await asyncio.to_thread(reply.whole) if many else reply.whole())


async def _stream(
    request: web.Request,
    reply: Reply,
    job: Job,
    opening: bytes,
    deltas: list[Delta],
    notes: Notes | None,
) -> web.StreamResponse:
    response, events = web.StreamResponse(headers=_STREAM_HEADERS), [opening]
    if notes:
        response.headers[RESUME_HEADER] = "1"
    with suppress(ConnectionError):
        await response.prepare(request)
        try:
            while True:
                for delta in deltas:
                    reply.record(delta)
                    events.append(reply.events(delta))
                    if notes:
                        notes.add(delta)
                if not reply.unfinished:
                    break
                if data := b"".join(events):
                    await response.write(data + notes.take() if notes else data)
                events = []
                deltas = await reply.next_deltas(job)
            events.append(reply.closing())
        except ApiError as error:
            events.append(reply.failure(error))
        await response.write_eof(b"".join(events))
    return response
