"""The body of `POST /v1/chat/completions`. The other chat protocols translate into it."""

import base64
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from inferpool_worker.api.fields import OpenAiFields
from inferpool_worker.api.media_parts import Attachments, MediaPart, Spoken
from inferpool_worker.api.structure import ResponseFormat
from inferpool_worker.parsing.call_formats import NAME_PATTERN
from inferpool_worker.parsing.plan import Schema
from inferpool_worker.schema import Body, History, Many, Refused, Unsupported

ToolName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
Budget = Annotated[int, Field(ge=0)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TopLogprobs = Annotated[int, Field(ge=0, le=20)]


class Cacheable(Body):
    """Takes the hints that clients put on parts and tools. Every prefix is cached anyway."""

    cache_control: dict[str, Any] | None = None
    prompt_cache_breakpoint: dict[str, Any] | None = None


class TextPart(Cacheable):
    type: Literal["text"]
    text: str


class Instruction(Cacheable):
    role: Literal["system", "developer", "user"]
    content: str | Many[Annotated[TextPart | MediaPart, Field(discriminator="type")]]
    name: str | None = None


class ToolResult(Cacheable):
    role: Literal["tool"]
    content: str | Many[Annotated[TextPart | MediaPart, Field(discriminator="type")]]
    tool_call_id: str
    name: str | None = None


class AnswerPart(History):
    type: Literal["text", "refusal"]
    text: str = ""
    refusal: str = ""


class CalledFunction(History):
    name: str
    arguments: str = ""


class ToolCall(History):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction


class EarlierAudio(History):
    """Its id holds the transcript, so that any worker can take the conversation on."""

    id: str = ""
    transcript: str = ""

    @staticmethod
    def id_of(transcript: str) -> str:
        return f"audio_{base64.urlsafe_b64encode(transcript.encode()).decode()}"

    @model_validator(mode="after")
    def _with_transcript(self) -> Self:
        if not self.transcript:
            try:
                self.transcript = base64.urlsafe_b64decode(self.id.removeprefix("audio_")).decode()
            except ValueError:
                raise ValueError("its id is not from this server; send the transcript") from None
        return self


class Answer(History):
    role: Literal["assistant"]
    content: str | Many[AnswerPart] = ""
    audio: EarlierAudio | None = None
    tool_calls: Many[ToolCall] = []
    reasoning: str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    function_call: Unsupported = None


ChatMessage = Annotated[Instruction | ToolResult | Answer, Field(discriminator="role")]


class Function(Body):
    name: ToolName
    description: str | None = None
    parameters: Schema | None = None
    strict: bool = True  # schemas are enforced either way


class Tool(Cacheable):
    type: Literal["function"]
    function: Function


class FunctionName(Body):
    name: str


class NamedTool(Body):
    type: Literal["function"]
    function: FunctionName


class Thinking(Body):
    # With the last two, the model decides.
    type: Literal["enabled", "disabled", "adaptive", "between_tools"]
    budget_tokens: Budget | None = None
    display: Literal["summarized", "omitted"] | None = None


class Prediction(Body):
    type: Literal["content"]
    content: str | Many[TextPart]


class AudioOptions(Spoken):
    format: Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"]


class Conversation(Attachments):
    """What the prompt is made from."""

    messages: Many[ChatMessage] = Field(min_length=1)
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = {}
    tools: Many[Tool] = Field([], max_length=512)
    tool_choice: Literal["auto", "none", "required"] | NamedTool | None = None
    thinking: Thinking | None = None
    thinking_budget: Budget | None = None
    thinking_token_budget: Budget | None = None
    max_thinking_tokens: Budget | None = None
    reasoning_effort: Effort | None = None
    enable_thinking: bool | None = None


class ChatRequest(OpenAiFields, Conversation):
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs | None = None
    prediction: Prediction | None = None
    modalities: Many[Literal["text", "audio"]] = []
    output_modalities: Many[Literal["text", "audio"]] = []
    audio: AudioOptions | None = None

    # These pass only at their neutral values.
    verbosity: Literal["medium"] = "medium"
    function_call: Literal["none"] = "none"
    functions: Unsupported = None
    moderation: Unsupported = None
    web_search_options: Refused = None
