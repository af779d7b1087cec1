"""Anthropic's `POST /v1/messages`."""

from aiohttp import web

from inferpool.errors import ApiError
from inferpool_worker.api.chat_prompt import parsed_arguments
from inferpool_worker.api.chat_request import ChatRequest
from inferpool_worker.api.chat_turn import answer
from inferpool_worker.api.messages_request import FIELD_NAMES, MessagesRequest
from inferpool_worker.api.reply import BlockReply
from inferpool_worker.api.wire import fields_named, off_loop, read, typed_event
from inferpool_worker.events import Block, Cause, Delta, Part
from inferpool_worker.generation import Generation
from inferpool_worker.schema import validate
from inferpool_worker.served import TextModel

_ROUTE = "/v1/messages"
_STOP_REASONS = {
    Cause.TOOL_CALLS: "tool_use",
    Cause.STOP_STRING: "stop_sequence",
    Cause.STOP_TOKEN: "end_turn",
    Cause.END: "end_turn",
}
# The type of a block's deltas, and their key for the text.
_DELTAS = {
    Part.CONTENT: ("text_delta", "text"),
    Part.REASONING: ("thinking_delta", "thinking"),
    Part.CALL: ("input_json_delta", "partial_json"),
}

routes = web.RouteTableDef()


def _content_block(block: Block) -> dict[str, object]:
    if block.part is Part.CONTENT:
        return {"type": "text", "text": block.text}
    if block.part is Part.REASONING:
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    arguments = parsed_arguments(block.text)
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


class MessagesReply(BlockReply):
    def __init__(self, model: TextModel, generations: list[Generation], name: str) -> None:
        super().__init__(model, generations)
        self._name = name

    def _stop(self) -> dict[str, object]:
        finish = self.results[0].finish
        reason = finish and _STOP_REASONS.get(finish.cause, "max_tokens")
        sequence = finish.stop if finish and finish.cause is Cause.STOP_STRING else None
        return {"stop_reason": reason, "stop_sequence": sequence}

    def _usage(self) -> dict[str, int]:
        return {"input_tokens": self.usage.prompt, "output_tokens": self.usage.generated}

    def whole(self) -> object:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self._name,
            "content": list(map(_content_block, self.results[0].blocks())),
            **self._stop(),
            "usage": self._usage(),
        }

    def opening(self) -> bytes:
        return typed_event("message_start", message=self.whole())

    def block_opened(self, block: Block) -> bytes:
        opened = _content_block(block)
        return typed_event("content_block_start", index=self.position, content_block=opened)

    def block_grew(self, block: Block, text: str, delta: Delta) -> bytes:
        kind, key = _DELTAS[block.part]
        news = {"type": kind, key: text}
        return typed_event("content_block_delta", index=self.position, delta=news)

    def block_closed(self, block: Block, last: bool) -> bytes:
        return typed_event("content_block_stop", index=self.position)

    def closing(self) -> bytes:
        stop = typed_event("message_delta", delta=self._stop(), usage=self._usage())
        return stop + typed_event("message_stop")

    def failure(self, error: ApiError) -> bytes:
        return b"event: error\ndata: %b\n\n" % error.body(_ROUTE)


@routes.post(_ROUTE)
async def messages(request: web.Request) -> web.StreamResponse:
    body = await read(request, MessagesRequest)
    with fields_named(FIELD_NAMES):
        chat = await off_loop(request, lambda: validate(ChatRequest, body.as_chat()))
        return await answer(request, chat, lambda m, runs: MessagesReply(m, runs, body.model))
