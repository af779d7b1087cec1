"""The body of `POST /v1/responses`, and its translation onto chat."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from inferpool_worker.api.chat_request import Cacheable, Effort, Function, TopLogprobs
from inferpool_worker.api.fields import StreamOptions, TextFields
from inferpool_worker.api.media_parts import Detail
from inferpool_worker.api.structure import NamedSchema, PlainFormat
from inferpool_worker.schema import Body, History, Many, Unsupported
from inferpool_worker.text.chat_template import Message

# Chat's fields, by the names that they have here.
FIELD_NAMES = {
    "messages": "input",
    r"(tools\.\d+)\.function(\.\w+)": r"\1\2",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}
_LOGPROBS = "message.output_text.logprobs"


class TextPart(History):
    type: Literal["input_text", "output_text", "reasoning_text", "summary_text", "refusal"]
    text: str = ""
    refusal: str = ""

    def as_part(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text + self.refusal}


class ImagePart(Cacheable):
    type: Literal["input_image"]
    image_url: str
    detail: Detail = "auto"
    file_id: Unsupported = None

    def as_part(self) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": self.image_url, "detail": self.detail}}


_Content = str | Many[Annotated[TextPart | ImagePart, Field(discriminator="type")]]


def _parts(content: _Content) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [part.as_part() for part in content]


class MessageItem(History):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content


class CallItem(History):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class ResultItem(History):
    type: Literal["function_call_output"]
    call_id: str
    output: _Content


class ReasoningItem(History):
    type: Literal["reasoning"]
    content: Many[TextPart] = []


def _typed(item: Any) -> Any:
    return item | {"type": item.get("type") or "message"} if isinstance(item, dict) else item


_Item = Annotated[
    Annotated[MessageItem | CallItem | ResultItem | ReasoningItem, Field(discriminator="type")],
    BeforeValidator(_typed),
]


class Tool(Function, Cacheable):
    type: Literal["function"]
    output_schema: dict[str, Any] | None = None
    # These pass only at their neutral values.
    is_async: Literal[False] = Field(False, alias="async")
    defer_loading: Literal[False] = False
    allowed_callers: Many[Literal["direct"]] = []

    def as_function(self) -> dict[str, Any]:
        return self.model_dump(include={"name", "description", "parameters", "strict"})


class NamedTool(Body):
    type: Literal["function"]
    name: str


class SchemaFormat(NamedSchema):
    type: Literal["json_schema"]


class TextConfig(Body):
    format: Annotated[PlainFormat | SchemaFormat, Field(discriminator="type")] | None = None
    verbosity: Literal["medium"] = "medium"


class Reasoning(Body):
    effort: Effort | None = None
    # These pass only at their neutral values. The reasoning itself is returned, not a summary.
    summary: Literal["auto"] | None = None
    generate_summary: Literal["auto"] | None = None
    context: Literal["auto"] | None = None
    mode: Literal["standard"] | None = None
    experimental: Unsupported = None


def _stateless(value: Any) -> None:
    raise ValueError("responses are not stored here; send the whole conversation as input")


class ResponsesRequest(TextFields):
    input: str | Many[_Item]
    instructions: str | None = None
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    tools: Many[Tool] = []
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    text: TextConfig = TextConfig.model_construct()
    reasoning: Reasoning = Reasoning.model_construct()
    top_logprobs: TopLogprobs = 0
    include: Many[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = []
    stream_options: StreamOptions | None = None
    max_tool_calls: int | None = None  # counts built-in tools, of which there are none

    # These pass only at their neutral values.
    previous_response_id: Annotated[None, BeforeValidator(_stateless)] = None
    conversation: Annotated[None, BeforeValidator(_stateless)] = None
    background: Literal[False] = False
    truncation: Literal["disabled"] = "disabled"
    access_programs: Unsupported = None
    background_options: Unsupported = None
    context_management: Unsupported = None
    image: Unsupported = None
    moderation: Unsupported = None
    prompt: Unsupported = None
    storage_routing: Unsupported = None

    def as_chat(self) -> dict[str, Any]:
        choice: Any = self.tool_choice
        if isinstance(choice, NamedTool):
            choice = {"type": "function", "function": {"name": choice.name}}
        answer_format: Any = self.text.format
        if isinstance(answer_format, SchemaFormat):
            schema = {"schema": answer_format.json_schema}
            answer_format = {"type": "json_schema", "json_schema": schema}
        scored = _LOGPROBS in self.include or self.top_logprobs > 0
        return {
            **self.text_fields(),
            "messages": self._messages(),
            "max_tokens": self.max_output_tokens,
            "tools": [{"type": "function", "function": t.as_function()} for t in self.tools],
            "tool_choice": choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "response_format": answer_format,
            "reasoning_effort": self.reasoning.effort,
            "logprobs": scored,
            "top_logprobs": self.top_logprobs if scored else None,
        }

    def _messages(self) -> list[Message]:
        messages: list[Message] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        if isinstance(self.input, str):
            return [*messages, {"role": "user", "content": self.input}]
        for item in self.input:
            if isinstance(item, ResultItem):
                result = _parts(item.output)
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": result})
            elif isinstance(item, MessageItem) and item.role != "assistant":
                messages.append({"role": item.role, "content": _parts(item.content)})
            else:
                _add_to_answer(messages, item)
        return messages


def _add_to_answer(messages: list[Message], item: MessageItem | CallItem | ReasoningItem) -> None:
    """Neighbouring items of the assistant make up one message."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": [], "reasoning": "", "tool_calls": []})
    if isinstance(item, MessageItem):
        messages[-1]["content"] += _parts(item.content)
    elif isinstance(item, ReasoningItem):
        messages[-1]["reasoning"] += "".join(part.text for part in item.content)
    else:
        function = {"name": item.name, "arguments": item.arguments}
        messages[-1]["tool_calls"].append({"id": item.call_id, "function": function})
