"""Every field that the installed SDKs can send is known, going by their own parameter types."""

import inspect
from typing import get_args

import pytest
from anthropic import types as anthropic_types
from openai import types as openai_types
from openai.types import chat, responses, shared_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import response_create_params as response_params
from openai.types.shared_params.response_format_json_schema import JSONSchema

from inferpool_worker.api import chat_request, completions, fields, structure
from inferpool_worker.api import messages_request as messages
from inferpool_worker.api import responses_request as ours
from tests.worker.client import CHAT, LEGACY, MESSAGES, RESPONSES

COUNTERPARTS = [
    (chat_params.CompletionCreateParamsStreaming, chat_request.ChatRequest),
    (chat.ChatCompletionUserMessageParam, chat_request.Instruction),
    (chat.ChatCompletionSystemMessageParam, chat_request.Instruction),
    (chat.ChatCompletionDeveloperMessageParam, chat_request.Instruction),
    (chat.ChatCompletionToolMessageParam, chat_request.ToolResult),
    (chat.ChatCompletionContentPartTextParam, chat_request.TextPart),
    (chat.ChatCompletionFunctionToolParam, chat_request.Tool),
    (chat.ChatCompletionPredictionContentParam, chat_request.Prediction),
    (chat.ChatCompletionStreamOptionsParam, fields.StreamOptions),
    (shared_params.FunctionDefinition, chat_request.Function),
    (JSONSchema, structure.NamedSchema),
    (
        openai_types.completion_create_params.CompletionCreateParamsStreaming,
        completions.CompletionRequest,
    ),
    (response_params.ResponseCreateParamsStreaming, ours.ResponsesRequest),
    (response_params.StreamOptions, fields.StreamOptions),
    (responses.FunctionToolParam, ours.Tool),
    (responses.ResponseInputImageParam, ours.ImagePart),
    (responses.ResponseTextConfigParam, ours.TextConfig),
    (responses.ResponseFormatTextJSONSchemaConfigParam, ours.SchemaFormat),
    (responses.ToolChoiceFunctionParam, ours.NamedTool),
    (shared_params.Reasoning, ours.Reasoning),
    (anthropic_types.message_create_params.MessageCreateParamsStreaming, messages.MessagesRequest),
    (anthropic_types.MessageParam, messages.UserTurn),
    (anthropic_types.ImageBlockParam, messages.ImageBlock),
    (anthropic_types.ToolResultBlockParam, messages.ToolResultBlock),
    (anthropic_types.ToolParam, messages.Tool),
    (anthropic_types.OutputConfigParam, messages.OutputConfig),
    (anthropic_types.JSONOutputFormatParam, messages.OutputFormat),
    *((kind, messages.ToolChoice) for kind in get_args(anthropic_types.ToolChoiceParam)),
    *((kind, chat_request.Thinking) for kind in get_args(anthropic_types.ThinkingConfigParam)),
]


@pytest.mark.parametrize(("theirs", "model"), COUNTERPARTS)
def test_the_fields_are_known(theirs, model):
    known = {field.alias or name for name, field in model.model_fields.items()}
    assert inspect.get_annotations(theirs).keys() - known == set()


LABELS = {"user": "u", "metadata": {"a": "b"}, "service_tier": "auto", "request_id": "r"}
OPENAI = LABELS | {"store": False, "safety_identifier": "s", "prompt_cache_key": "k", "top_p": 1}
PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "n": 1, "stop": []}
NEUTRAL = {
    CHAT: {
        **OPENAI,
        **PENALTIES,
        "function_call": "none",
        "functions": [],
        "logprobs": False,
        "top_logprobs": 0,
        "modalities": ["text"],
        "parallel_tool_calls": True,
        "prediction": {"type": "content", "content": "Fine"},
        "reasoning_effort": "none",
        "response_format": {"type": "text"},
        "tool_choice": "auto",
        "tools": [],
        "verbosity": "medium",
    },
    LEGACY: {**OPENAI, **PENALTIES, "best_of": 1, "echo": False, "suffix": ""},
    RESPONSES: {
        **OPENAI,
        "background": False,
        "context_management": [],
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "none", "summary": "auto"},
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "top_logprobs": 0,
        "truncation": "disabled",
    },
    MESSAGES: {
        **LABELS,
        "cache_control": {"type": "ephemeral"},
        "inference_geo": "global",
        "output_config": {"effort": "high"},
        "speed": "standard",
        "stop_sequences": [],
        "system": [],
        "thinking": {"type": "adaptive"},
        "tool_choice": {"type": "auto"},
        "tools": [],
    },
}


@pytest.mark.parametrize("route", NEUTRAL)
def test_neutral_values_pass_on_a_plain_model(scripted, route):
    assert '"Fine"' in scripted("llama").says("Fine").post(route, **NEUTRAL[route]).text
