"""`POST /v1/audio/speech`."""

import asyncio
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field

from inferpool.capabilities import SPEECH
from inferpool_worker.api.fields import Labels
from inferpool_worker.api.media_parts import Spoken
from inferpool_worker.api.state import STATE
from inferpool_worker.api.wire import event, off_loop, read
from inferpool_worker.schema import Unsupported, invalid
from inferpool_worker.speech.phrases import Phrases

_CONTENT_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}

routes = web.RouteTableDef()


class SpeechRequest(Labels, Spoken):
    model: str
    input: Annotated[str, Field(max_length=100_000)]
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    speed: float = Field(1, ge=0.25, le=4)
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool = True  # audio is sent as it is made, either way
    instructions: str = ""
    ref_audio: str = ""
    references: Unsupported = None


@routes.post("/v1/audio/speech")
async def speech(request: web.Request) -> web.StreamResponse:
    body = await read(request, SpeechRequest)
    voice = request.app[STATE].require(body.model, SPEECH).voice
    assert voice is not None
    if body.ref_audio:
        raise invalid("ref_audio", "this model cannot imitate a voice", "unsupported_capability")
    if body.instructions:
        raise invalid("instructions", "this model cannot follow them", "unsupported_capability")
    speaker = voice.speaker(body.voice_name, "voice")
    if not (phrases := await off_loop(request, lambda: Phrases().feed(body.input, last=True))):
        raise invalid("input", "is empty")
    as_events, writer = body.stream_format == "sse", voice.writer(body.response_format)
    kind = "text/event-stream" if as_events else _CONTENT_TYPES[body.response_format]
    response = web.StreamResponse(headers={"Content-Type": kind, "X-Accel-Buffering": "no"})
    try:
        for number, phrase in enumerate(phrases, 1):
            samples = await voice.say(phrase, speaker, body.speed)
            data = await asyncio.to_thread(writer.write, samples, last=number == len(phrases))
            await response.prepare(request)
            await response.write(
                event({"type": "speech.audio.delta", "audio": data}) if as_events else data
            )
        await response.write_eof(event({"type": "speech.audio.done"}) if as_events else b"")
    except Exception as error:
        # Audio has no place for an error, so the caller must see the connection break.
        if response.prepared and request.transport:
            request.transport.abort()
        if not isinstance(error, ConnectionError):
            raise
    return response
