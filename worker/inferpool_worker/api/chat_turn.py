"""One turn of a conversation, whichever protocol asked for it."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import nullcontext

from aiohttp import web

from inferpool_worker.api.chat_media import MediaReader, with_pictures
from inferpool_worker.api.chat_prompt import chat_prompt, joined, plain_messages
from inferpool_worker.api.chat_request import Answer, ChatRequest
from inferpool_worker.api.dictation import dictate
from inferpool_worker.api.prepare import encoded, text_generation_of, text_length
from inferpool_worker.api.reply import Reply, in_time, respond
from inferpool_worker.api.sessions import is_stored, session_id
from inferpool_worker.api.state import STATE, TENANT
from inferpool_worker.api.structure import answer_schema, constrained
from inferpool_worker.api.thinking import thinking_switch
from inferpool_worker.api.tools import active_tools
from inferpool_worker.api.wire import off_loop
from inferpool_worker.events import Block, Delta, Part
from inferpool_worker.generation import Generation
from inferpool_worker.media.sight import Sight
from inferpool_worker.parsing.plan import OutputPlan
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.text.chat_template import Message


def tool_call(block: Block) -> dict[str, object]:
    function = {"name": block.name, "arguments": block.text}
    return {"id": block.call_id, "type": "function", "function": function}


def assistant_message(result: Delta) -> Message:
    calls = [tool_call(block) for block in result.blocks() if block.part is Part.CALL]
    content = result.text(Part.CONTENT) or (None if calls or result.reasoning_tokens else "")
    message: Message = {"role": "assistant", "content": content}
    if reasoning := result.text(Part.REASONING):
        message |= {"reasoning": reasoning, "reasoning_content": reasoning}
    return message | {"tool_calls": calls} if calls else message


def _generation(
    model: TextModel, body: ChatRequest, messages: list[Message], sights: Mapping[str, Sight]
) -> tuple[Generation, list[Sight]]:
    markup = model.markup
    if body.top_logprobs and not body.logprobs:
        raise invalid("top_logprobs", "needs logprobs: true")
    switch, tools = thinking_switch(body, markup.reasoning), active_tools(model, body, messages)
    prompt = chat_prompt(model, body, messages, switch, sights)
    continues = body.continue_final_message
    omitted = body.thinking and body.thinking.display == "omitted"
    # SmolVLM's prompt ends with "Assistant:", and its answer begins with a space.
    spaced = markup.vocabulary.adds_leading_space or model.takes_pictures
    plan = OutputPlan(
        reasoning="none" if continues else markup.reasoning,
        starts_in_reasoning=prompt.in_reasoning,
        thinking=switch.on is not False,
        shows_reasoning=switch.on is not False and not omitted,
        thinking_budget=switch.budget,
        tools=tools,
        answer_schema=answer_schema(body.response_format),
        strip_leading_space=spaced and not continues,
    )
    if continues and plan.answer_schema is not None:
        raise invalid("continue_final_message", "does not go with a format for the answer")
    generation = text_generation_of(model, prompt.tokens, "messages", text_length(body), body)
    if generation.beams and switch.budget:
        raise invalid(switch.param, "a budget does not go with a beam search")
    predicted = joined(body.prediction.content) if body.prediction else ""
    generation = dataclasses.replace(
        constrained(model, generation, plan),
        logprobs=(body.top_logprobs or 0) if body.logprobs else None,
        speculate=generation.speculate and not (tools and tools.penalty),
        prediction=encoded(model, predicted, "prediction") if predicted else generation.prediction,
    )
    return generation, prompt.sights


async def answer(
    request: web.Request,
    body: ChatRequest,
    make_reply: Callable[[TextModel, list[Generation]], Reply],
) -> web.StreamResponse:
    state, name = request.app[STATE], session_id(request)
    model = state.text_model(body.model)
    if model.source_format and model.source_format.spectrogram:
        return await dictate(request, body, make_reply)
    session = state.sessions.get(request[TENANT], name) if name and is_stored(name) else None
    media = MediaReader(request)

    def prepare() -> tuple[list[Message], Generation, list[Sight]]:
        messages = (session.messages if session else []) + plain_messages(new_messages)
        media.sights |= session.sights if session else {}
        return messages, *_generation(model, body, messages, media.sights)

    async with session.turn if session else nullcontext():
        async with in_time(request, body.timeout):
            new_messages = await media.messages(body)
            slow = bool(session or body.tools or body.response_format)
            messages, generation, sights = await off_loop(request, prepare, slow=slow)
            if sights:
                generation = await with_pictures(state.served, generation, sights)
        reply = make_reply(model, [generation])
        if session:
            if generation.choices > 1 or generation.beams or body.continue_final_message:
                raise invalid("X-Session-Id", "a stored session takes one whole answer a turn")

            def keep_turn() -> None:
                said = Answer.model_validate(assistant_message(reply.results[0]))
                session.messages = messages + plain_messages([said])
                session.sights = media.sights

            reply.on_finish, reply.resumable = keep_turn, False
        return await respond(request, reply, stream=body.stream, timeout=body.timeout)
