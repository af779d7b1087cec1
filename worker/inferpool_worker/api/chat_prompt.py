"""From a conversation to the tokens of its prompt."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pydantic_core

from inferpool_worker.api.chat_request import (
    Answer,
    AnswerPart,
    ChatMessage,
    Conversation,
    TextPart,
    ToolCall,
)
from inferpool_worker.api.json_size import check_json_size
from inferpool_worker.api.media_parts import MediaPart
from inferpool_worker.api.prepare import encoded
from inferpool_worker.api.thinking import Switch
from inferpool_worker.arrays import Tokens
from inferpool_worker.media.sight import Sight, in_parts, spelled_out
from inferpool_worker.parsing import think
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.text import tool_prompts
from inferpool_worker.text.chat_template import ChatTemplate, Message


class Prompt(NamedTuple):
    tokens: Tokens
    in_reasoning: bool
    sights: list[Sight]  # in the order of their placeholders


def joined(content: str | Sequence[TextPart | MediaPart | AnswerPart]) -> str:
    """`MediaReader` has turned any media into text by now."""
    if isinstance(content, str):
        return content
    texts = (part for part in content if not isinstance(part, MediaPart))
    return "".join(p.text + p.refusal if isinstance(p, AnswerPart) else p.text for p in texts)


def parsed_arguments(text: str) -> Any:
    """A call that a limit cut off counts as far as it got."""
    return pydantic_core.from_json(text.strip() or "{}", allow_partial="trailing-strings")


def _call(call: ToolCall, param: str) -> dict[str, Any]:
    try:
        arguments = parsed_arguments(call.function.arguments)
    except ValueError as error:
        raise invalid(f"{param}.function.arguments", f"is not JSON: {error}") from None
    function = {"name": call.function.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def plain_messages(messages: Sequence[ChatMessage]) -> list[Message]:
    """As chat templates take them."""
    answers = (message for message in messages if isinstance(message, Answer))
    arguments = (call.function.arguments.encode() for a in answers for call in a.tool_calls)
    check_json_size(arguments, "the arguments of the tool calls")
    plain = []
    for index, message in enumerate(messages):
        entry = message.model_dump(include={"role", "name", "tool_call_id"}, exclude_none=True)
        entry["content"] = joined(message.content)
        if isinstance(message, Answer):
            if message.audio and not entry["content"]:
                entry["content"] = message.audio.transcript
            if reasoning := message.reasoning or message.reasoning_content:
                entry["reasoning_content"] = reasoning
            if calls := message.tool_calls:
                param = f"messages.{index}.tool_calls"
                entry["tool_calls"] = [_call(call, f"{param}.{i}") for i, call in enumerate(calls)]
        plain.append(entry)
    return plain


def chat_prompt(
    model: TextModel,
    body: Conversation,
    messages: list[Message],
    switch: Switch,
    sights: Mapping[str, Sight],
    *,
    add_generation_prompt: bool = True,
) -> Prompt:
    markup = model.markup
    if (template := markup.template) is None:
        raise invalid("messages", "the model has no chat template; use /v1/completions")
    variables = _variables(template, body, switch)
    tools = [
        {"type": "function", "function": _described(tool.function.model_dump(exclude_none=True))}
        for tool in (body.tools if body.tool_choice != "none" else ())
    ]
    messages, tools, variables = markup.vocabulary.as_plain_text([messages, tools, variables])
    begun = _begun_answer(model, messages) if body.continue_final_message else None
    messages = [_as_taught(model, template, message) for message in messages]
    messages = tool_prompts.renderable(messages, markup)
    if tools and markup.template_knows_tools:
        variables["tools"] = tools
    elif tools:
        explain = markup.reasoning != "harmony"
        messages = tool_prompts.with_tools_described(messages, tools, explain_calls=explain)
    messages, shown = in_parts(messages, sights) if model.takes_pictures else (messages, [])
    text = template.render(messages, variables | {"add_generation_prompt": add_generation_prompt})
    text = spelled_out(text, shown) if shown else text
    in_reasoning = markup.reasoning == "think" and think.leaves_reasoning_open(text)
    if begun is not None:
        text, in_reasoning = text + think.CLOSE * in_reasoning + begun, False
    return Prompt(encoded(model, text, "messages"), in_reasoning, shown)


def _described(function: dict[str, Any]) -> dict[str, Any]:
    """With the keys that templates count on."""
    return {
        "name": function["name"],
        "description": function.get("description", ""),
        "parameters": function.get("parameters") or {"type": "object", "properties": {}},
    }


def _variables(template: ChatTemplate, body: Conversation, switch: Switch) -> dict[str, Any]:
    open_to_callers = template.variables - {"messages", "tools", "add_generation_prompt"}
    for name in body.chat_template_kwargs.keys() - open_to_callers - {"enable_thinking"}:
        raise invalid(f"chat_template_kwargs.{name}", "is not a variable of the chat template")
    variables = dict(body.chat_template_kwargs)
    if switch.on is not None:
        variables["enable_thinking"] = switch.on
    if body.reasoning_effort not in (None, "none"):
        variables["reasoning_effort"] = body.reasoning_effort
    return variables


def _begun_answer(model: TextModel, messages: list[Message]) -> str:
    """Takes the last message off the list, and returns its text."""
    last = messages.pop()
    if not messages or last["role"] != "assistant" or "tool_calls" in last:
        raise invalid("continue_final_message", "needs a last message of assistant text")
    if model.markup.reasoning == "harmony" or model.source_format:
        raise invalid("continue_final_message", "is not supported for this kind of model")
    return str(last["content"])


def _as_taught(model: TextModel, template: ChatTemplate, message: Message) -> Message:
    if message["role"] == "developer" and "developer" not in template.source:
        return message | {"role": "system"}
    # Harmony keeps only the analysis that led to a call, and has no room for a preamble beside it.
    if model.markup.reasoning == "harmony" and "reasoning_content" in message:
        reasoning = message.pop("reasoning_content")
        if "tool_calls" in message and not message["content"]:
            return message | {"thinking": reasoning}
    return message
