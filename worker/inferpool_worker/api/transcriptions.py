"""`POST /v1/audio/transcriptions` and `POST /v1/audio/translations`."""

import dataclasses
import html
import math
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Literal

from aiohttp import web
from pydantic import ConfigDict, Field

from inferpool.capabilities import AUDIO_INPUT
from inferpool.errors import ApiError
from inferpool_worker.api.form import read_form
from inferpool_worker.api.state import STATE, TENANT
from inferpool_worker.api.wire import event, json_response, off_loop
from inferpool_worker.schema import Body, Many, Unsupported, invalid, validate
from inferpool_worker.speech.heard import Heard, Hearing

routes = web.RouteTableDef()


class TranscriptionRequest(Body):
    model_config = ConfigDict(strict=False)  # every value of a form is text

    file: bytes
    model: str
    language: str | None = None
    prompt: str = ""
    temperature: float = Field(0, ge=0, le=1)
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    timestamp_granularities: Many[Literal["segment"]] = []
    stream: bool = False
    chunking_strategy: Literal["auto"] = "auto"
    user: str | None = None
    include: Unsupported = None
    known_speaker_names: Unsupported = None
    known_speaker_references: Unsupported = None


def _parsed(request: web.Request) -> TranscriptionRequest:
    fields: dict[str, object] = {}
    for name, values in read_form(request).items():
        if name == "file":
            fields[name] = values[-1]
        elif texts := [value.decode(errors="replace") for value in values if value]:
            listed = name.endswith("[]") or name == "timestamp_granularities"
            fields[name.removesuffix("[]")] = texts if listed else texts[-1]
    return validate(TranscriptionRequest, fields)


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _subtitles(heard: Heard, kind: str) -> str:
    cues, point = ["WEBVTT\n\n"] * (kind == "vtt"), "." if kind == "vtt" else ","
    for number, segment in enumerate(heard.segments, 1):
        times = f"{_clock(segment.start, point)} --> {_clock(segment.end, point)}"
        text = " ".join(segment.text.split())
        cue = (
            f"{times}\n{html.escape(text, False)}"
            if kind == "vtt"
            else f"{number}\n{times}\n{text}"
        )
        cues.append(f"{cue}\n\n")
    return "".join(cues)


def _reply(heard: Heard, kind: str, task: str) -> web.Response:
    if kind in ("text", "srt", "vtt"):
        return web.Response(text=f"{heard.text}\n" if kind == "text" else _subtitles(heard, kind))
    body = {"text": heard.text, "usage": {"type": "duration", "seconds": math.ceil(heard.seconds)}}
    if kind == "json":
        return json_response(body)
    segments = [
        {"id": index, "seek": round(segment.start * 100), **dataclasses.asdict(segment)}
        for index, segment in enumerate(heard.segments)
    ]
    details = {"task": task, "language": heard.language or "", "duration": round(heard.seconds, 2)}
    return json_response(details | body | {"segments": segments})


async def _stream(request: web.Request, stretches: AsyncIterator[Heard]) -> web.StreamResponse:
    response, heard = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), Heard()
    with suppress(ConnectionError):
        try:
            async for stretch in stretches:
                sent = len(heard.text)
                heard.extend(stretch)
                await response.prepare(request)
                if news := heard.text[sent:]:
                    await response.write(event({"type": "transcript.text.delta", "delta": news}))
            await response.write_eof(event({"type": "transcript.text.done", "text": heard.text}))
        except ApiError as error:
            if not response.prepared:
                raise
            await response.write_eof(b"data: %b\n\n" % error.body(request.path))
    return response


@routes.post("/v1/audio/transcriptions")
@routes.post("/v1/audio/translations")
async def transcriptions(request: web.Request) -> web.StreamResponse:
    body = await off_loop(request, lambda: _parsed(request))
    transcriber = request.app[STATE].require(body.model, AUDIO_INPUT).transcriber
    assert transcriber is not None
    task = "translate" if request.path.endswith("translations") else "transcribe"
    hearing = Hearing(task, body.language, body.prompt, body.temperature, request[TENANT])
    if not body.stream:
        heard = await transcriber.transcribe(body.file, hearing, "file")
        return _reply(heard, body.response_format, task)
    if body.response_format not in ("json", "text"):
        raise invalid("response_format", "must be json or text in a stream")
    async with aclosing(transcriber.stretches(body.file, hearing, "file")) as stretches:
        return await _stream(request, stretches)
