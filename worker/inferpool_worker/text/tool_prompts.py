"""Tools and their history, for templates that know little or nothing of them."""

import itertools
import json
from typing import Any

from inferpool_worker.parsing.call_formats import HARMONY, LLAMA_3
from inferpool_worker.text.chat_template import Message
from inferpool_worker.text.markup import Markup

_OFFER = "You can call these tools, each described in JSON:\n{}\n"
_HOW_TO_CALL = (
    "To call one, write:\n<tool_call>\n"
    '{"name": "the tool\'s name", "arguments": {its arguments}}\n</tool_call>\n'
    "Its result comes back in <tool_response></tool_response>."
)


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def with_tools_described(
    messages: list[Message], tools: list[dict[str, Any]], *, explain_calls: bool
) -> list[Message]:
    text = _OFFER.format("\n".join(_dump(tool["function"]) for tool in tools))
    text += _HOW_TO_CALL if explain_calls else ""
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    return [{"role": "system", "content": f"{messages[0]['content']}\n\n{text}"}, *messages[1:]]


def renderable(messages: list[Message], markup: Markup) -> list[Message]:
    """The history in a form of which the template leaves no call and no result out."""
    if not markup.template_knows_tools:
        return with_calls_as_text(messages)
    if markup.template and "tool_calls" not in markup.template.source:
        return list(map(_calls_in_content, messages))
    return _one_call_a_turn(messages) if markup.call_format in (HARMONY, LLAMA_3) else messages


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Each later call of a turn moves to a turn of its own, just before its result."""
    split, later = list[Message](), dict[str, Message]()
    for message in messages:
        if message["role"] != "tool":
            split += later.values()
            later = {}
        elif message["tool_call_id"] in later:
            split.append(later.pop(message["tool_call_id"]))
        for place, call in enumerate(message.get("tool_calls", ())[1:]):
            key = call["id"] if call["id"] not in later else f"{place} {call['id']}"
            later[key] = {"role": "assistant", "content": "", "tool_calls": [call]}
        split.append(
            message | {"tool_calls": message["tool_calls"][:1]}
            if "tool_calls" in message
            else message
        )
    return [*split, *later.values()]


def with_calls_as_text(messages: list[Message]) -> list[Message]:
    plain = []
    for are_results, group in itertools.groupby(messages, lambda m: m["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{m['content']}\n</tool_response>" for m in group)
            plain.append({"role": "user", "content": "\n".join(results)})
        else:
            plain.extend(map(_calls_in_content, group))
    return plain


def _calls_in_content(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    calls = [f"<tool_call>\n{_dump(c['function'])}\n</tool_call>" for c in message["tool_calls"]]
    content = "\n".join(filter(None, [message["content"], *calls]))
    return {"role": message["role"], "content": content}
