"""Structured output: `response_format`, and the grammar that enforces a turn's plan."""

import dataclasses
import time
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from inferpool.errors import ApiError
from inferpool_worker.generation import Generation
from inferpool_worker.parsing import harmony
from inferpool_worker.parsing.plan import OutputPlan, Schema
from inferpool_worker.parsing.turn_grammar import harmony_grammar, text_grammar
from inferpool_worker.sampling.grammar import Grammar
from inferpool_worker.schema import Body, invalid
from inferpool_worker.served import TextModel
from inferpool_worker.tenancy import CALLER
from inferpool_worker.text.vocabulary import Vocabulary

_LONGEST_GRAMMAR = 2**20  # characters
_BLAME_SECONDS = 2


class PlainFormat(Body):
    type: Literal["text", "json_object"]


class NamedSchema(Body):
    name: str | None = None
    description: str | None = None
    json_schema: Schema = Field(alias="schema")
    strict: bool = True  # schemas are enforced either way


class SchemaFormat(Body):
    type: Literal["json_schema"]
    json_schema: NamedSchema


ResponseFormat = Annotated[PlainFormat | SchemaFormat, Field(discriminator="type")]


def answer_schema(given: PlainFormat | SchemaFormat | None) -> Schema | None:
    if isinstance(given, SchemaFormat):
        return given.json_schema.json_schema
    return {"type": "object"} if given and given.type == "json_object" else None


def constrained(model: TextModel, generation: Generation, plan: OutputPlan) -> Generation:
    """The generation, with its output parsed and constrained as the plan says."""
    vocabulary, grammar = model.markup.vocabulary, None
    param = "tools" if plan.tools else "response_format"
    if plan.tools or plan.answer_schema is not None:
        if generation.beams:
            raise invalid(param, "does not go with a beam search")
        try:
            grammar = _grammar(vocabulary, plan, param)
        except ApiError:
            if plan.tools:
                _blame_a_schema(vocabulary, plan)
            raise
    after_budget = None
    may_be_cut = plan.thinking_budget is not None or generation.ending.loops is not None
    if may_be_cut and plan.reasoning != "none" and not generation.beams:
        after_budget = _grammar(vocabulary, plan, param, may_think=False)
    return dataclasses.replace(
        generation, output=plan, grammar=grammar, grammar_after_budget=after_budget
    )


def _blame_a_schema(vocabulary: Vocabulary, plan: OutputPlan) -> None:
    """Raises for the first schema that fails even alone, if it is found soon."""
    tools, deadline = plan.tools, time.monotonic() + _BLAME_SECONDS
    schemas = (
        {tools.params[name]: schema for name, schema in tools.schemas.items()} if tools else {}
    )
    for param, schema in {"response_format": plan.answer_schema, **schemas}.items():
        if schema is not None and time.monotonic() < deadline:
            _grammar(vocabulary, OutputPlan(answer_schema=schema), param)


def _grammar(
    vocabulary: Vocabulary, plan: OutputPlan, param: str, *, may_think: bool = True
) -> Grammar:
    if plan.reasoning == "harmony":
        lark = harmony_grammar(plan, harmony.find_markers(vocabulary), may_think=may_think)
    else:
        lark = text_grammar(plan, may_think=may_think)
    if len(lark) > _LONGEST_GRAMMAR:
        raise invalid(param, "the schemas are above the limit of 1 MiB")
    return _compiled(lark, vocabulary, param, CALLER.get().name)


@lru_cache(maxsize=16)
def _compiled(lark: str, vocabulary: Vocabulary, param: str, tenant: str) -> Grammar:
    """Apart for each tenant, since a quick answer would show that another had used the schema."""
    return Grammar(lark, vocabulary, param)
