"""`response_format`, enforced by token masks."""

import json
from typing import Literal

import pydantic
import pytest

from tests.worker.client import CHAT, HELLO, LEGACY
from tests.worker.samples import CITY, JSON_OBJECT, schema_format


class Stop(pydantic.BaseModel, extra="forbid"):
    city: str = pydantic.Field(max_length=5)
    day: int = pydantic.Field(ge=1, le=31)
    by: Literal["bus", "電車"] | None


class Trip(pydantic.BaseModel, extra="forbid"):
    stops: list[Stop] = pydantic.Field(min_length=1, max_length=2)
    booked: bool


@pytest.mark.parametrize("family", ["qwen", "llama", "mistral_list", "harmony"])
def test_noise_still_conforms(scripted, family):
    fields = {"response_format": schema_format(Trip.model_json_schema()), "enable_thinking": False}
    choices = scripted(family).both_ways(CHAT, **fields, temperature=1, seed=1, n=8)["choices"]
    trips = [Trip.model_validate_json(choice["message"]["content"]) for choice in choices]
    assert len(set(map(repr, trips))) == 8


def test_a_real_model_through_the_sdk(smol):
    completions = smol.openai().chat.completions
    reply = completions.parse(model="chat", messages=HELLO, response_format=Stop, temperature=0)
    assert isinstance(reply.choices[0].message.parsed, Stop)


def test_the_legacy_route_takes_a_format_too(qwen):
    assert (
        qwen.says("No", '{"a": [1]}').complete(response_format=JSON_OBJECT)["text"] == '{"a": [1]}'
    )


def test_a_value_that_is_cut_off_ends_with_length(qwen):
    answer = qwen.says('{"a": 12345}').chat(response_format=JSON_OBJECT, max_tokens=5)
    assert (answer["content"], answer["finish_reason"]) == ('{"a": 1', "length")


def test_the_end_waits_for_a_complete_value_and_whitespace_is_bounded(qwen):
    [space] = qwen.tokens(" ")
    for bias in ({qwen.eos: 100}, {space: 100}):
        answer = qwen.chat(
            response_format=schema_format(CITY), logit_bias=bias, enable_thinking=False
        )
        assert list(json.loads(answer["content"])) == ["city"]


def test_a_constant_may_spell_a_special_token(qwen):
    fields = {"response_format": schema_format({"const": "a<|im_end|>"}), "enable_thinking": False}
    assert json.loads(qwen.chat(**fields)["content"]) == "a<|im_end|>"


@pytest.mark.parametrize("route", [CHAT, LEGACY])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "wrong"},
        {"type": "array", "uniqueItems": True},
        {"not": {"type": "string"}},
        {"type": "string", "pattern": "("},
        {"type": "string", "format": "shoe-size"},
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"$ref": "#/$defs/missing"},
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(qwen, route, schema):
    error = qwen.refusal(route, response_format=schema_format(schema), stream=True)
    assert error["param"] == "response_format"
