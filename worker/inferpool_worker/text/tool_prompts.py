"""Tools and their history, for templates that know no tools."""

import itertools
import json
from typing import Any

from inferpool_worker.text.chat_template import Message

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
