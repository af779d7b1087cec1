"""Takes the media out of a conversation. Speech becomes its transcript, and a picture a marker."""

import asyncio
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from aiohttp import web

from inferpool_worker.api.chat_request import Answer, ChatMessage, Conversation, TextPart
from inferpool_worker.api.media_parts import MOST_PARTS, MediaPart
from inferpool_worker.api.state import STATE, TENANT
from inferpool_worker.generation import Generation
from inferpool_worker.media.attached import Pictures
from inferpool_worker.media.sight import PLACEHOLDER, Sight
from inferpool_worker.media.urls import MOST_BYTES, content_of, from_base64
from inferpool_worker.schema import invalid
from inferpool_worker.served import Served

if TYPE_CHECKING:
    from inferpool_worker.encoders.eyes import Kind

_ALL_BYTES = 4 * MOST_BYTES

Located = tuple[TextPart | MediaPart, str]  # a part, and where the request has it


def parts_of(body: Conversation) -> dict[int, list[Located]]:
    """Of the messages that hold media, by their index."""
    attached, found = body.attached(), {}
    users = [index for index, message in enumerate(body.messages) if message.role == "user"]
    if attached and not users:
        raise invalid(attached[0][1], "needs a user message to go with")
    for index, message in enumerate(body.messages):
        extra = attached if attached and index == users[-1] else []
        if isinstance(message, Answer) or (isinstance(message.content, str) and not extra):
            continue
        own = message.content
        own = [TextPart(type="text", text=own)] if isinstance(own, str) else own
        if extra or any(isinstance(part, MediaPart) for part in own):
            places = (f"messages.{index}.content.{number}" for number in range(len(own)))
            found[index] = [*extra, *zip(own, places, strict=True)]
    return found


class MediaReader:
    """For one request."""

    def __init__(self, request: web.Request) -> None:
        self._state, self._tenant = request.app[STATE], request[TENANT]
        self._parts = self._bytes = 0
        self.sights: dict[str, Sight] = {}  # by their markers

    async def content(self, part: MediaPart, param: str) -> bytes:
        if part.capability not in self._state.served.capabilities:
            problem = f"the model lacks the capability {part.capability}"
            raise invalid(param, problem, "unsupported_capability")
        if (place := part.place).data:
            data = await asyncio.to_thread(from_base64, place.data, param)
        else:
            data = await content_of(place.url, self._state.settings.allowed_media_host, param)
        self._parts, self._bytes = self._parts + 1, self._bytes + len(data)
        if self._parts > MOST_PARTS or self._bytes > _ALL_BYTES:
            problem = f"a request takes {MOST_PARTS} media files and {_ALL_BYTES >> 20} MiB at most"
            raise invalid(param, problem, "media_too_large")
        return data

    async def messages(self, body: Conversation) -> list[ChatMessage]:
        """With text alone."""
        messages = list(body.messages)
        for index, parts in parts_of(body).items():
            text, spoken = "", False
            for part, param in parts:
                follows_speech, spoken = (
                    spoken,
                    isinstance(part, MediaPart) and part.kind == "audio",
                )
                text += "\n" if text and (spoken or follows_speech) else ""
                text += part.text if isinstance(part, TextPart) else await self._text(part, param)
            messages[index] = messages[index].model_copy(update={"content": text})
        return messages

    async def _text(self, part: MediaPart, param: str) -> str:
        data, served = await self.content(part, param), self._state.served
        if part.kind == "audio":
            assert served.transcriber is not None
            return await served.transcriber.text_of(data, self._tenant, param)
        assert served.eyes is not None
        kind: Kind = "coarse image" if part.place.detail == "low" else "image"
        kind = "video" if part.kind == "video" else kind
        sight = await asyncio.to_thread(served.eyes.glance, data, kind, self._tenant, param)
        return self.sights.setdefault(sight.marker, sight).marker


async def with_pictures(
    served: Served, generation: Generation, sights: Sequence[Sight]
) -> Generation:
    """Runs the vision encoder on the sights, which are in the order of the prompt."""
    assert served.eyes is not None
    assert served.text is not None
    placeholder = served.text.markup.vocabulary.find(PLACEHOLDER)
    places = np.flatnonzero(np.array(generation.prompt) == placeholder)
    features = [await served.eyes.features(sight) for sight in sights]
    pictures = Pictures(places, features, [sight.digest for sight in sights])
    return dataclasses.replace(generation, media=pictures)
