"""Which tools a turn may call, and how."""

import itertools
import json

from inferpool_worker.api.chat_request import ChatRequest, Function, NamedTool
from inferpool_worker.parsing.call_formats import BARE_START
from inferpool_worker.parsing.plan import Schema, Tools
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.text.chat_template import Message

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
# By how many turns in a row made the same calls and got the same results.
_LOOP_PENALTIES = (0, 0, 0, 5, 10)


def active_tools(model: TextModel, body: ChatRequest, history: list[Message]) -> Tools | None:
    schemas, params = {}, {}
    for index, tool in enumerate(body.tools):
        if (name := tool.function.name) in schemas:
            raise invalid(f"tools.{index}.function.name", "is the name of an earlier tool")
        params[name] = f"tools.{index}.function.parameters"
        schemas[name] = _arguments_schema(tool.function, params[name])
    choice = body.tool_choice or "auto"
    if isinstance(choice, NamedTool):
        if choice.function.name not in schemas:
            raise invalid("tool_choice", "names a tool that is not in tools")
        schemas = {choice.function.name: schemas[choice.function.name]}
    if choice == "required" and not schemas:
        raise invalid("tool_choice", "needs tools")
    if choice == "none" or not schemas:
        return None
    if (form := model.markup.call_format) is None:
        raise invalid("tools", "the model's format for tool calls is not supported")
    damped = choice == "auto" and model.settings.damp_tool_loops
    openers = [form.opener, BARE_START.replace(" ", "")] if form.bare else [form.opener]
    return Tools(
        schemas,
        params,
        form,
        required=choice != "auto",
        parallel=body.parallel_tool_calls and not isinstance(choice, NamedTool),
        penalty=_LOOP_PENALTIES[_repeated_turns(history)] if damped else 0,
        opening_tokens=tuple(model.markup.vocabulary.encode_within(text)[0] for text in openers),
    )


def _arguments_schema(function: Function, param: str) -> Schema:
    if not function.parameters:
        return _NO_ARGUMENTS
    if function.parameters.get("type", "object") != "object":
        raise invalid(param, "must describe an object")
    return function.parameters | {"type": "object"}


def _repeated_turns(history: list[Message]) -> int:
    """How many of the latest turns are alike, as far as that matters for the penalty."""
    turns, results = list[tuple[list[str], list[str]]](), []
    for message in reversed(history):
        if message["role"] == "tool":
            results.append(message["content"])
        elif message["role"] == "assistant":
            if "tool_calls" not in message or len(turns) == len(_LOOP_PENALTIES) - 1:
                break
            calls = (json.dumps(call["function"], sort_keys=True) for call in message["tool_calls"])
            turns.append((sorted(calls), sorted(results)))
            results = []
    return len(list(itertools.takewhile(lambda turn: turn == turns[0], turns)))
