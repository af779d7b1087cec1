"""Chat with a transcription model: the answer is the transcript of the last message's audio."""

from collections.abc import Callable

from aiohttp import web

from inferpool_worker.api.chat_media import MediaReader, parts_of
from inferpool_worker.api.chat_request import ChatRequest, TextPart
from inferpool_worker.api.fields import Labels
from inferpool_worker.api.media_parts import Attachments
from inferpool_worker.api.prepare import text_length
from inferpool_worker.api.reply import Reply, in_time, send
from inferpool_worker.api.sessions import refuse_stored_session
from inferpool_worker.api.state import STATE, TENANT
from inferpool_worker.arrays import as_tokens
from inferpool_worker.engine.job import Job
from inferpool_worker.events import Cause, Delta, Finish, Part, Piece
from inferpool_worker.generation import Generation
from inferpool_worker.parsing.ending import Ending
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.speech.heard import Heard, Hearing

_OF_USE = {
    *("model", "messages", "stream", "stream_options", "timeout", "modalities"),
    *("temperature", "max_tokens", "max_completion_tokens"),
    *Labels.model_fields,
    *Attachments.model_fields,
}


async def dictate(
    request: web.Request,
    body: ChatRequest,
    make_reply: Callable[[TextModel, list[Generation]], Reply],
) -> web.StreamResponse:
    transcriber = request.app[STATE].served.transcriber
    assert transcriber is not None
    refuse_stored_session(request)
    for name in sorted(body.model_fields_set - _OF_USE):
        if getattr(body, name) not in (ChatRequest.model_fields[name].default, "auto"):
            raise invalid(name, "does not apply to a transcription model")
    if not (parts := parts_of(body).get(len(body.messages) - 1)):
        raise invalid("messages", "this model only transcribes, so the last message needs audio")
    hint = " ".join(part.text for part, _ in parts if isinstance(part, TextPart))
    heat = body.temperature if "temperature" in body.model_fields_set else 0
    hearing, reader = (
        Hearing(prompt=hint, temperature=heat, tenant=request[TENANT]),
        MediaReader(request),
    )
    heard, most = Heard(), text_length(body).asked
    async with in_time(request, body.timeout):
        for part, param in parts:
            if not isinstance(part, TextPart):
                data = await reader.content(part, param)
                heard.extend(await transcriber.transcribe(data, hearing, param))
    tokens = [token for segment in heard.segments for token in segment.tokens]
    text = Piece(Part.CONTENT, transcriber.spelled(tokens[:most]).strip())
    cause = Cause.LENGTH if most and most < len(tokens) else Cause.END
    job = Job([Generation(as_tokens(), Ending(len(tokens), 0, frozenset()), Sampling())])
    job.receive(Delta(0, tokens[:most], [text], finish=Finish(cause)))
    return await send(request, make_reply(transcriber.model, job.generations), job, body.stream)
