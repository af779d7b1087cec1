"""The reply of `POST /v1/chat/completions`."""

from typing import Any

from inferpool_worker.api.chat_request import ChatRequest
from inferpool_worker.api.chat_turn import assistant_message, tool_call
from inferpool_worker.api.openai_reply import OpenAiReply, logprob_entries, reasons
from inferpool_worker.events import Delta, Part
from inferpool_worker.generation import Generation
from inferpool_worker.served import TextModel


class ChatReply(OpenAiReply):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(
        self,
        model: TextModel,
        generations: list[Generation],
        body: ChatRequest,
        session: str | None,
    ) -> None:
        super().__init__(model, generations, body)
        self._scored, self._session = body.logprobs, session
        self._calls: dict[int, int] = {}  # how many each choice has made, once it has a chunk

    def choice(self, delta: Delta, *, streamed: bool) -> dict[str, Any] | None:
        if not (delta.pieces or delta.finish):
            return None
        said = {"delta": self._news(delta)} if streamed else {"message": assistant_message(delta)}
        logprobs = None
        if self._scored:
            logprobs = {"content": logprob_entries(self.vocabulary, delta.content_scores)}
        return {"index": delta.index, **said, "logprobs": logprobs, **reasons(delta.finish)}

    def _news(self, delta: Delta) -> dict[str, Any]:
        news: dict[str, Any] = {}
        if delta.index not in self._calls:
            news["role"], self._calls[delta.index] = "assistant", 0
        for block in delta.blocks():
            if block.part is Part.CONTENT:
                news["content"] = news.get("content", "") + block.text
            elif block.part is Part.REASONING:
                news["reasoning"] = news["reasoning_content"] = delta.text(Part.REASONING)
            else:
                opens = block.part is Part.CALL
                self._calls[delta.index] += opens
                call = tool_call(block) if opens else {"function": {"arguments": block.text}}
                news.setdefault("tool_calls", []).append(
                    {"index": self._calls[delta.index] - 1, **call}
                )
        return news

    def last_fields(self) -> dict[str, object]:
        if self._session is None:
            return {}
        held = self.generations[0].input_tokens + len(self.results[0].tokens)
        return {"session_id": self._session, "session_token_count": held}
