"""The notes that let another worker go on with a stream, as `inferpool.resumption` describes.

Joined, they read `["<id>",<created>,<seed>];[<choice>,<token>,…],[<choice>,<token>,…],`, with a
list for each delta. Anyone may send them, so they are checked like the rest of a request.
"""

import dataclasses
import re
import secrets
from typing import Annotated, NamedTuple

import msgspec
from aiohttp import web

from inferpool.errors import ApiError
from inferpool.resumption import HEADER, MAX_NOTES_BYTES, NOTE_END, NOTE_START
from inferpool_worker.api.state import BODY
from inferpool_worker.events import Delta
from inferpool_worker.generation import Generation
from inferpool_worker.schema import invalid

_HEADER_VALUE = re.compile(r"([0-9]{1,10}) ([0-9]{1,12})")
_HEAD_BYTES, _BYTES_PER_TOKEN = 128, 20  # at most
_Natural = Annotated[int, msgspec.Meta(ge=0)]
_encode = msgspec.json.Encoder().encode


class Identity(msgspec.Struct, array_like=True):
    """All that is random in a reply follows from this."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{24}\Z")]
    created: _Natural
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] = msgspec.field(
        default_factory=lambda: secrets.randbits(62)
    )


class Asked(NamedTuple):
    notes_bytes: int = 0
    seconds_spent: float = 0


def asked(request: web.Request) -> Asked:
    if HEADER not in request.headers:
        return Asked()
    found = _HEADER_VALUE.fullmatch(request.headers[HEADER])
    if not found or int(found[1]) > min(len(request[BODY]), MAX_NOTES_BYTES):
        raise refusal("must hold the length of the notes after the body, and the time spent")
    return Asked(int(found[1]), int(found[2]) / 1000)


def refusal(problem: str) -> ApiError:
    return invalid(HEADER, problem, "invalid_replay")


class Notes:
    """Of one stream: those that came with the request, and the next one."""

    def __init__(self, identity: Identity, generations: list[Generation]) -> None:
        self.identity, self._generations = identity, generations
        self._replay: list[list[list[int]]] = []  # each choice's deltas
        self._unsent = [_encode(identity), b";"]
        self.replayed_deltas = 0

    def read(self, notes: bytes | bytearray, vocabulary_size: int) -> None:
        limits = [g.ending.max_tokens for g in self._generations for _ in range(g.choices)]
        if len(notes) > _HEAD_BYTES + _BYTES_PER_TOKEN * (sum(limits) + len(limits)):
            raise refusal("the notes hold more tokens than the request allows")
        head, _, rest = bytes(notes).partition(b";")
        try:
            self.identity = msgspec.json.decode(head, type=Identity)
            deltas = msgspec.json.decode(b"[%b]" % rest[:-1], type=list[list[_Natural]])
        except (ValueError, RecursionError):
            raise refusal("the notes are not those of a worker") from None
        self._replay, self._unsent = [[] for _ in limits], []
        for delta in deltas:
            if not delta or delta[0] >= len(limits) or max(delta[1:], default=0) >= vocabulary_size:
                raise refusal("the notes name a choice or a token that does not exist")
            self._replay[delta[0]].append(delta[1:])
        for replay, limit in zip(self._replay, limits, strict=True):
            # A delta without tokens is the one that echoes a prompt and generates nothing.
            fits = all(replay) and sum(map(len, replay)) <= limit if limit else replay in ([], [[]])
            if not fits:
                raise refusal("the notes hold more tokens than the request allows")
        if not deltas:
            raise refusal("the notes hold no token")
        self.replayed_deltas = len(deltas)

    def generations(self) -> list[Generation]:
        """The request's, made repeatable, and with the tokens to replay."""
        repeatable = []
        for place, generation in enumerate(self._generations):
            sampling, count = generation.sampling, generation.choices
            if sampling.seed is None:
                sampling = sampling.model_copy(update={"seed": self.identity.seed + place})
            replay = self._replay[place * count : (place + 1) * count]
            repeatable.append(
                dataclasses.replace(
                    generation, sampling=sampling, reply_id=self.identity.id, replay=replay
                )
            )
        return repeatable

    def add(self, delta: Delta) -> None:
        self._unsent += _encode([delta.index, *delta.tokens]), b","

    def take(self) -> bytes:
        """The note that closes a batch of events."""
        note = b"".join([NOTE_START, *self._unsent, NOTE_END])
        self._unsent.clear()
        return note
