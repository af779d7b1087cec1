"""A stateless `POST /v1/responses`."""

import itertools
from typing import Any

from aiohttp import web

from inferpool.errors import ApiError
from inferpool_worker.api.chat_request import ChatRequest
from inferpool_worker.api.chat_turn import answer
from inferpool_worker.api.openai_reply import logprob_entries
from inferpool_worker.api.reply import BlockReply
from inferpool_worker.api.responses_request import FIELD_NAMES, ResponsesRequest
from inferpool_worker.api.wire import fields_named, off_loop, read, typed_event
from inferpool_worker.events import Block, Cause, Delta, Part, Score
from inferpool_worker.generation import Generation
from inferpool_worker.schema import validate
from inferpool_worker.served import TextModel

_CUT_SHORT = (Cause.LENGTH, Cause.LOOP, Cause.DEADLINE)
# The prefix of an item's id, and the name of its text in events.
_KINDS = {
    Part.CONTENT: ("msg", "output_text"),
    Part.REASONING: ("rs", "reasoning_text"),
    Part.CALL: ("fc", "function_call_arguments"),
}

routes = web.RouteTableDef()


class ResponsesReply(BlockReply):
    def __init__(
        self, model: TextModel, generations: list[Generation], body: ResponsesRequest
    ) -> None:
        super().__init__(model, generations)
        self._body, self._numbers = body, itertools.count()
        self._items: list[dict[str, Any]] = []  # those that are closed
        self._scores: list[Score] = []  # of the open one

    def _status(self) -> str:
        finish = self.results[0].finish
        if finish is None:
            return "in_progress"
        return "incomplete" if finish.cause in _CUT_SHORT else "completed"

    def _item_id(self, block: Block) -> str:
        return f"{_KINDS[block.part][0]}_{self.id}{self.position}"

    def _part(self, block: Block) -> dict[str, Any]:
        part = {"type": _KINDS[block.part][1], "text": block.text}
        if block.part is Part.REASONING:
            return part
        logprobs = logprob_entries(self.vocabulary, self._scores)
        return part | {"annotations": [], "logprobs": logprobs}

    def _item(self, block: Block, status: str) -> dict[str, Any]:
        item = {"id": self._item_id(block), "status": status}
        if block.part is Part.CALL:
            call = {"call_id": block.call_id, "name": block.name, "arguments": block.text}
            return item | {"type": "function_call"} | call
        content = [] if status == "in_progress" else [self._part(block)]
        if block.part is Part.REASONING:
            return item | {"type": "reasoning", "summary": [], "content": content}
        return item | {"type": "message", "role": "assistant", "content": content}

    def _response(self) -> dict[str, Any]:
        body, sampling, status = self._body, self.generations[0].sampling, self._status()
        repeated = {"model", "instructions", "max_output_tokens", "metadata", "store", "truncation"}
        repeated |= {"parallel_tool_calls", "tool_choice", "text"}
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"}
            if status == "incomplete"
            else None,
            "output": self._items,
            **body.model_dump(include=repeated, by_alias=True, exclude_none=True),
            "tools": [{"type": "function", **tool.as_function()} for tool in body.tools],
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "usage": None if status == "in_progress" else self._usage(),
        }

    def _usage(self) -> dict[str, object]:
        usage = self.usage
        return {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.generated,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.generated,
        }

    def _event(self, kind: str, **fields: object) -> bytes:
        return typed_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)

    def _item_event(self, kind: str, block: Block, **fields: object) -> bytes:
        if block.part is not Part.CALL:
            fields["content_index"] = 0
        return self._event(kind, item_id=self._item_id(block), output_index=self.position, **fields)

    def whole(self) -> object:
        self.events(self.results[0])
        return self._response()

    def opening(self) -> bytes:
        response = self._response()
        return b"".join(self._event(kind, response=response) for kind in ("created", "in_progress"))

    def block_opened(self, block: Block) -> bytes:
        item = self._item(block, "in_progress")
        events = self._event("output_item.added", output_index=self.position, item=item)
        if block.part is Part.CALL:
            return events
        return events + self._item_event("content_part.added", block, part=self._part(block))

    def block_grew(self, block: Block, text: str, delta: Delta) -> bytes:
        news: dict[str, object] = {"delta": text}
        if block.part is Part.CONTENT:
            news["logprobs"] = logprob_entries(self.vocabulary, delta.content_scores)
            self._scores += delta.content_scores
            delta.content_scores = []  # a later block of this delta must not repeat them
        return self._item_event(f"{_KINDS[block.part][1]}.delta", block, **news)

    def block_closed(self, block: Block, last: bool) -> bytes:
        done = f"{_KINDS[block.part][1]}.done"
        if block.part is Part.CALL:
            events = self._item_event(done, block, name=block.name, arguments=block.text)
        else:
            part = self._part(block)
            whole = {key: part[key] for key in ("text", "logprobs") if key in part}
            events = self._item_event(done, block, **whole)
            events += self._item_event("content_part.done", block, part=part)
        item = self._item(block, self._status() if last else "completed")
        self._items.append(item)
        self._scores = []
        return events + self._event("output_item.done", output_index=self.position, item=item)

    def closing(self) -> bytes:
        return self._event(self._status(), response=self._response())

    def failure(self, error: ApiError) -> bytes:
        failed = {"status": "failed", "error": {"code": "server_error", "message": error.message}}
        return self._event("failed", response=self._response() | failed)


@routes.post("/v1/responses")
async def responses(request: web.Request) -> web.StreamResponse:
    body = await read(request, ResponsesRequest)
    with fields_named(FIELD_NAMES):
        chat = await off_loop(request, lambda: validate(ChatRequest, body.as_chat()))
        return await answer(request, chat, lambda model, runs: ResponsesReply(model, runs, body))
