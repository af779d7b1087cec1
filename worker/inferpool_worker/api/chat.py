"""`POST /v1/chat/completions`."""

from functools import partial

from aiohttp import web

from inferpool.capabilities import AUDIO_OUTPUT
from inferpool_worker.api.chat_reply import ChatReply
from inferpool_worker.api.chat_request import AudioOptions, ChatRequest
from inferpool_worker.api.chat_turn import answer
from inferpool_worker.api.sessions import session_id
from inferpool_worker.api.spoken_reply import SpokenReply
from inferpool_worker.api.state import STATE
from inferpool_worker.api.wire import read
from inferpool_worker.schema import invalid

routes = web.RouteTableDef()


@routes.post("/v1/chat/completions")
async def chat(request: web.Request) -> web.StreamResponse:
    body, session = await read(request, ChatRequest), session_id(request)
    modalities = body.one_of("modalities", "output_modalities") or []
    if not (body.audio or "audio" in modalities):
        return await answer(request, body, partial(ChatReply, body=body, session=session))
    served = request.app[STATE].require(body.model)
    if AUDIO_OUTPUT not in served.capabilities or served.voice is None:
        problem = f"the model lacks the capability {AUDIO_OUTPUT}"
        raise invalid("audio" if body.audio else "modalities", problem, "unsupported_capability")
    if modalities and "audio" not in modalities:
        raise invalid("audio", 'needs "audio" among the modalities')
    body.audio = body.audio or AudioOptions(format="pcm16" if body.stream else "wav")
    spoken = partial(SpokenReply, body=body, session=session, voice=served.voice)
    return await answer(request, body, spoken)
