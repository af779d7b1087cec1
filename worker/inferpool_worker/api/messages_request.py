"""The body of Anthropic's `POST /v1/messages`, and its translation onto chat."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from inferpool_worker.api.chat_request import Cacheable, Effort, Thinking, ToolName
from inferpool_worker.api.fields import Stops, TextFields
from inferpool_worker.parsing.plan import Schema
from inferpool_worker.schema import Body, History, Many, Unsupported, invalid
from inferpool_worker.text.chat_template import Message

# Chat's fields, by the names that they have here.
FIELD_NAMES = {
    "messages": "messages",
    r"(tools\.\d+)\.function\.parameters": r"\1.input_schema",
    r"(tools\.\d+)\.function(\.\w+)": r"\1\2",
    "continue_final_message": "messages",
    "response_format": "output_config.format",
    "reasoning_effort": "output_config.effort",
}


class TextBlock(History):
    type: Literal["text"]
    text: str

    def as_part(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text}


class ImageSource(Body):
    type: Literal["base64", "url"]
    media_type: str = ""
    data: str = ""
    url: str = ""


class Transformations(Body):
    oversized_image: Literal["downsize"] = "downsize"


class ImageBlock(Cacheable):
    type: Literal["image"]
    source: ImageSource
    transformations: Transformations | None = None

    def as_part(self) -> dict[str, Any]:
        url = self.source.url or f"data:{self.source.media_type};base64,{self.source.data}"
        return {"type": "image_url", "image_url": {"url": url}}


class ThinkingBlock(History):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUseBlock(History):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Cacheable):
    type: Literal["tool_result"]
    tool_use_id: str
    content: str | Many[Annotated[TextBlock | ImageBlock, Field(discriminator="type")]] = ""
    is_error: bool = False
    status: Literal["completed", "failed"] = "completed"
    toolset_name: Unsupported = None

    def as_message(self) -> Message:
        blocks = self.content
        parts = [_text(blocks)] if isinstance(blocks, str) else [b.as_part() for b in blocks]
        failed = self.is_error or self.status == "failed"
        content = [_text("Error: "), *parts] if failed else parts
        return {"role": "tool", "tool_call_id": self.tool_use_id, "content": content}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


_UserBlock = Annotated[TextBlock | ImageBlock | ToolResultBlock, Field(discriminator="type")]
_AssistantBlock = Annotated[TextBlock | ThinkingBlock | ToolUseBlock, Field(discriminator="type")]


class UserTurn(Body):
    role: Literal["user", "system"]
    content: str | Many[_UserBlock]

    def as_messages(self) -> Iterator[Message]:
        if isinstance(self.content, str):
            yield {"role": self.role, "content": self.content}
            return
        yield from (b.as_message() for b in self.content if isinstance(b, ToolResultBlock))
        if parts := [b.as_part() for b in self.content if not isinstance(b, ToolResultBlock)]:
            yield {"role": self.role, "content": parts}


class AssistantTurn(History):
    role: Literal["assistant"]
    content: str | Many[_AssistantBlock]

    def as_messages(self) -> Iterator[Message]:
        if isinstance(blocks := self.content, str):
            yield {"role": "assistant", "content": blocks}
            return
        yield {
            "role": "assistant",
            "content": "".join(b.text for b in blocks if isinstance(b, TextBlock)),
            "reasoning": "".join(b.thinking for b in blocks if isinstance(b, ThinkingBlock)),
            "tool_calls": [
                {"id": b.id, "function": {"name": b.name, "arguments": json.dumps(b.input)}}
                for b in blocks
                if isinstance(b, ToolUseBlock)
            ],
        }


class Tool(Cacheable):
    type: Literal["custom"] = "custom"
    name: ToolName
    description: str = ""
    input_schema: Schema
    input_examples: Many[dict[str, Any]] = []
    strict: bool = True  # schemas are enforced either way
    eager_input_streaming: bool = True  # as arguments always are
    defer_loading: Literal[False] = False
    allowed_callers: Many[Literal["direct"]] = []

    def as_function(self) -> dict[str, Any]:
        examples = [f"Example input: {json.dumps(example)}" for example in self.input_examples]
        description = "\n".join([self.description, *examples])
        function = {"name": self.name, "description": description, "parameters": self.input_schema}
        return {"type": "function", "function": function}


class ToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False

    def as_fields(self) -> dict[str, Any]:
        if (self.type == "tool") != (self.name is not None):
            raise invalid("tool_choice.name", "goes with the type tool, and only with that")
        named = {"type": "function", "function": {"name": self.name}}
        choice = {"any": "required", "tool": named}.get(self.type, self.type)
        return {"tool_choice": choice, "parallel_tool_calls": not self.disable_parallel_tool_use}


class OutputFormat(Body):
    type: Literal["json_schema"]
    json_schema: Schema = Field(alias="schema")


class OutputConfig(Body):
    effort: Effort = "high"
    format: OutputFormat | None = None


class MessagesRequest(TextFields):
    max_tokens: int = Field(ge=1)
    messages: Many[Annotated[UserTurn | AssistantTurn, Field(discriminator="role")]] = Field(
        min_length=1
    )
    system: str | Many[TextBlock] = ""
    stop_sequences: Stops = []
    tools: Many[Tool] = []
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig.model_construct()

    user_profile_id: str | None = None
    workspace_id: str | None = None
    # These pass only at their neutral values.
    speed: Literal["standard"] = "standard"
    inference_geo: Literal["global"] = "global"
    container: Unsupported = None
    diagnostics: Unsupported = None

    def as_chat(self) -> dict[str, Any]:
        system = self.system if isinstance(self.system, str) else [b.as_part() for b in self.system]
        messages: list[Message] = [{"role": "system", "content": system}] if system else []
        messages += (message for turn in self.messages for message in turn.as_messages())
        config = self.output_config
        schema = config.format and {"schema": config.format.json_schema}
        return {
            **self.text_fields(),
            **(self.tool_choice.as_fields() if self.tool_choice else {}),
            "messages": messages,
            "continue_final_message": self.messages[-1].role == "assistant",
            "max_tokens": self.max_tokens,
            "stop": self.stop_sequences,
            "tools": [tool.as_function() for tool in self.tools],
            "thinking": self.thinking,
            "reasoning_effort": None if config.effort == "high" else config.effort,
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
        }
