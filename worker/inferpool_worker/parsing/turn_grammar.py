"""The grammar of a whole turn, reasoning included, in llguidance's Lark syntax.

Covering the whole turn means that no token can slip through between reasoning and the answer.
"""

import json
import re

from inferpool_worker.parsing import think
from inferpool_worker.parsing.call_formats import BARE_START, pattern
from inferpool_worker.parsing.harmony import Markers
from inferpool_worker.parsing.plan import OutputPlan, Schema, Tools

_ANYTHING = "(?s:.*)"
# Room for a space or an indented line after `,` and `:`, and no endless whitespace.
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": r",[ \n]? {0,24}",
    "key_separator": ": ?",
}


def _regex(expression: str) -> str:
    return "/" + expression.replace("/", r"\/") + "/"


def _json(schema: Schema) -> str:
    return "%json " + json.dumps(schema | {"x-guidance": _JSON_STYLE})


def _argument_rules(tools: Tools) -> list[str]:
    return [f"arguments_{i}: {_json(schema)}" for i, schema in enumerate(tools.schemas.values())]


def _any_call(tools: Tools, head: str) -> str:
    heads = [_regex(pattern(head, re.escape(name))) for name in tools.schemas]
    return " | ".join(f"{head} arguments_{i}" for i, head in enumerate(heads))


def _call_rules(tools: Tools, or_json: bool, not_thought: str) -> list[str]:
    """Defines `calls`, and `prose_or_calls` for an answer that may be free text."""
    form = tools.format
    opener, listed = json.dumps(form.opener), form.between is not None and tools.parallel
    repeats = tools.parallel and not form.bare and form.between is None
    tail = _regex(pattern(form.tail)) if form.tail else ""
    rules = [
        *_argument_rules(tools),
        f"call: {_any_call(tools, form.head)}",
        f"block: call {'listed_call*' if listed else ''} {tail}",
        f"calls: {opener}{'?' if form.bare and not or_json else ''} block"
        + (rf" (/[ \n]{{1,2}}/? {opener} block)*" if repeats else ""),
    ]
    if form.between and listed:
        rules.append(f"listed_call: {_any_call(tools, form.between)}")
    if form.bare:
        bare_start = r"[ \n]*".join(map(re.escape, BARE_START.split()))
        call_start = rf"[ \n]*({re.escape(form.opener)}|{bare_start}){_ANYTHING}"
        prose = f"{_regex(_ANYTHING)} & ~{_regex(call_start)}{not_thought}"
        return [*rules, f"PROSE: {prose}", "prose_or_calls: PROSE | calls"]
    return [
        *rules,
        f"PROSE: {_regex(_ANYTHING)}{not_thought}",
        f"OPENING: {_regex(_ANYTHING + re.escape(form.opener))}{not_thought}",
        "opening[lazy]: OPENING",
        "prose_or_calls: " + ("(opening block)* PROSE" if repeats else "PROSE | opening block"),
    ]


def text_grammar(plan: OutputPlan, *, may_think: bool) -> str:
    """For output that `ThinkParser` reads. Without `may_think`, it follows a forced `</think>`."""
    tools, schema = plan.tools, plan.answer_schema
    rules, answers = [], []
    if schema is not None and not (tools and tools.required):
        rules.append(f"value: {_json(schema)}")
        answers.append("value")
    opening = rf"\s{{0,4}}{think.OPEN}"
    if tools:
        thinks = plan.reasoning == "think"
        not_thought = f" & ~{_regex(rf'[[:space:]]*{think.OPEN}{_ANYTHING}')}" if thinks else ""
        rules += _call_rules(tools, schema is not None, not_thought)
        answers.append("calls" if tools.required or schema is not None else "prose_or_calls")
    if not answers:
        reopening = _regex(_ANYTHING + think.OPEN + _ANYTHING)
        rules.append(f"PROSE: {_regex(_ANYTHING)} & ~{reopening}")
        answers.append("PROSE")
    thought = "" if may_think else r"/\n{1,4}/?"
    if may_think and plan.reasoning == "think" and (plan.starts_in_reasoning or plan.thinking):
        whole = ("" if plan.starts_in_reasoning else opening) + _ANYTHING + think.CLOSE
        rules.append(f"thought[lazy]: {_regex(whole)}")
        thought = r"(thought /\n{1,4}/?)" + ("" if plan.starts_in_reasoning else "?")
    return "\n".join([f"start: {thought} ({' | '.join(answers)})", *rules])


def harmony_grammar(plan: OutputPlan, markers: Markers, *, may_think: bool) -> str:
    """From just after `<|start|>assistant` to just before the token that ends the turn."""
    start, channel, constrain, message, end = (f"<[{token}]>" for token in markers[:5])
    tools, schema = plan.tools, plan.answer_schema
    rules = [
        f"TEXT: {_regex(_ANYTHING)}",
        f'typed: " json" | " "? {constrain} "json"',
        f'final: {channel} "final" typed? {message} answer',
        f"answer: {'TEXT' if schema is None else _json(schema)}",
    ]
    endings = [] if tools and tools.required else ["final"]
    if tools:
        rules += _argument_rules(tools)
        for i, name in enumerate(tools.schemas):
            to = json.dumps(f" to=functions.{name}")
            header = f'({to} {channel} "commentary" | {channel} "commentary" {to}) typed?'
            endings.append(f"{header} {message} arguments_{i}")
    asides = ['"analysis"'] if may_think and plan.thinking else []
    if tools and schema is None:
        asides.append('"commentary"')
    aside = f'({channel} ({" | ".join(asides)}) {message} TEXT {end} ({start} "assistant")?)*'
    return "\n".join([f"start: {aside if asides else ''} ({' | '.join(endings)})", *rules])
