"""The body of `POST /v1/generate`, which takes and returns token ids."""

import base64
import dataclasses
import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from inferpool_worker.api.fields import Controls, Count, Decoding, Word
from inferpool_worker.api.prepare import (
    BeamDefaults,
    Length,
    checked_tokens,
    chosen_adapter,
    generation_of,
)
from inferpool_worker.api.sources import source_of
from inferpool_worker.api.wire import fields_named
from inferpool_worker.arrays import Floats, Tokens, as_tokens
from inferpool_worker.generation import Generation
from inferpool_worker.media.attached import Source
from inferpool_worker.models.lora import Adapter
from inferpool_worker.sampling.fields import TokenId
from inferpool_worker.sampling.penalties import LARGEST
from inferpool_worker.schema import Body, Many, Refused, invalid
from inferpool_worker.served import TextModel

_BEAM_DEFAULTS = BeamDefaults(length_penalty=0.0, early_stopping=1, returns_all=True)
_LONGEST_DRAFT = 64
_LARGEST_FEATURE = 100

_Bytes = str | Many[Annotated[int, Field(ge=0, le=255)]]


class Tensor(Body):
    shape: Many[int] = []
    data: _Bytes


class OutputConfig(Body):
    return_log_probs: bool = False
    return_context_logits: bool = False
    return_generation_logits: bool = False
    return_encoder_output: bool = False
    exclude_input_from_output: bool = False


class LoraConfig(Body):
    task_id: int = Field(ge=-1)
    weights: Refused = None
    config: Refused = None


class DraftConfig(Body):
    tokens: Many[TokenId] = Field(max_length=_LONGEST_DRAFT)
    logits: Refused = None
    acceptance_threshold: Refused = None
    fast_logits: Refused = None


class GenerateRequest(Controls):
    input_token_ids: Many[TokenId] = Field(min_length=1)
    max_tokens: int = Field(ge=1)
    model: str | None = None
    streaming: bool = False
    sampling_config: Decoding = Decoding.model_construct()
    output_config: OutputConfig = OutputConfig.model_construct()
    num_return_sequences: Count | None = None
    return_all_generated_tokens: bool = False
    end_id: TokenId | None = None
    pad_id: TokenId = 0  # masked positions never reach a result, whatever fills them
    bad_words: Many[Word] = Field([], max_length=1024)
    stop_words: Many[Word] = Field([], max_length=1024)
    embedding_bias: _Bytes | Tensor | None = None
    position_ids: Many[TokenId] | None = None
    client_id: Annotated[int, Field(ge=0, lt=2**64)] | None = None
    priority: float = Field(0.5, ge=0, le=1)
    lora_config: LoraConfig | None = None
    external_draft_tokens_config: DraftConfig | None = None
    request_type: Literal[0] = 0

    encoder_input_token_ids: Many[TokenId] = []
    encoder_input_features: _Bytes | Tensor = []
    encoder_output_length: int | None = None

    context_phase_params: Refused = None
    prompt_tuning_config: Refused = None
    lookahead_config: Refused = None
    eagle_config: Refused = None
    logits_post_processor_name: Refused = None
    cross_attention_mask: Refused = None
    skip_cross_attn_blocks: Refused = None


def token_generation(model: TextModel, body: GenerateRequest) -> Generation:
    prompt, output = (
        checked_tokens(model, body.input_token_ids, "input_token_ids"),
        body.output_config,
    )
    checked_tokens(model, [body.pad_id], "pad_id")
    source = _source(model, body)
    decoding, length = _decoding(body), Length(body.max_tokens)
    nested = Decoding.model_fields.keys() - body.model_fields_set
    with fields_named({name: f"sampling_config.{name}" for name in nested}):
        base = generation_of(
            model, prompt, "input_token_ids", length, decoding, body, _BEAM_DEFAULTS
        )
    _check_tensor_size(model, base, output)
    ending = dataclasses.replace(
        base.ending,
        stop_words=tuple(checked_tokens(model, word, "stop_words") for word in body.stop_words),
    )
    if body.end_id is not None:
        eos = frozenset(checked_tokens(model, [body.end_id], "end_id"))
        ending = dataclasses.replace(ending, eos=eos)
    draft = body.external_draft_tokens_config
    if draft and base.beams:
        raise invalid("external_draft_tokens_config", "does not go with a beam search")
    interim = body.streaming and body.return_all_generated_tokens
    return dataclasses.replace(
        base,
        media=source,
        ending=ending,
        beams=base.beams and dataclasses.replace(base.beams, interim=interim),
        bad_words=tuple(checked_tokens(model, word, "bad_words") for word in body.bad_words),
        bias=None if body.embedding_bias is None else _bias(model, body.embedding_bias),
        logprobs=0 if output.return_log_probs else None,
        keep_prompt_logits=output.return_context_logits,
        keep_logits=output.return_generation_logits,
        adapter=_adapter(model, body),
        positions=_positions(model, body),
        first_draft=checked_tokens(
            model, draft.tokens if draft else (), "external_draft_tokens_config.tokens"
        ),
    )


def _decoding(body: GenerateRequest) -> Decoding:
    decoding, count = body.sampling_config, body.num_return_sequences
    if count is None:
        return decoding
    if decoding.one_of("n", "num_return_sequences") not in (None, count):
        raise invalid("num_return_sequences", "disagrees with its alias in sampling_config")
    return decoding.model_copy(update={"num_return_sequences": count})


def _check_tensor_size(model: TextModel, generation: Generation, output: OutputConfig) -> None:
    rows = len(generation.prompt) * output.return_context_logits
    rows += generation.ending.max_tokens * output.return_generation_logits
    rows *= generation.beams.width if generation.beams else generation.choices
    values = rows * model.logits_width
    if output.return_encoder_output and (form := model.source_format):
        values += generation.choices * form.longest * form.width
    if 4 * values > model.settings.max_tensor_mib * 2**20:
        problem = f"the tensors could exceed the limit of {model.settings.max_tensor_mib} MiB"
        raise invalid("output_config", problem)


def _floats(tensor: str | list[int] | Tensor, param: str) -> Floats:
    given = tensor.data if isinstance(tensor, Tensor) else tensor
    try:
        data = base64.b64decode(given, validate=True) if isinstance(given, str) else bytes(given)
        values = np.frombuffer(data, "<f4")
    except ValueError:
        raise invalid(param, "is not float32 values, in base64 or as bytes") from None
    if not np.isfinite(values).all():
        raise invalid(param, "has a value that is not finite")
    return values


def _bias(model: TextModel, tensor: str | list[int] | Tensor) -> Floats:
    values = _floats(tensor, "embedding_bias")
    if len(values) not in (model.logits_width, model.markup.vocabulary.size):
        raise invalid("embedding_bias", f"needs a value for each of {model.logits_width} tokens")
    return values.clip(-LARGEST, LARGEST).astype(np.float32)


def _source(model: TextModel, body: GenerateRequest) -> Source | None:
    ids, features = body.encoder_input_token_ids, body.encoder_input_features
    asked = {
        "encoder_input_token_ids": ids,
        "encoder_input_features": features,
        "encoder_output_length": body.encoder_output_length is not None,
        "output_config.return_encoder_output": body.output_config.return_encoder_output,
    }
    if (form := model.source_format) is None:
        if param := next((name for name in asked if asked[name]), None):
            raise invalid(param, "the model has no encoder")
        return None
    needed, other = "encoder_input_token_ids", "encoder_input_features"
    needed, other = (other, needed) if form.spectrogram else (needed, other)
    if asked[other] or not asked[needed]:
        raise invalid(other if asked[other] else needed, f"the model's encoder needs {needed}")
    if form.spectrogram:
        source = Source(_spectrogram(features, form.spectrogram, needed), form.longest)
    else:
        source = source_of(form, checked_tokens(model, ids, needed).tolist(), needed)
    if body.encoder_output_length not in (None, source.length):
        raise invalid("encoder_output_length", f"the encoder yields {source.length} positions")
    source.keeps_states = body.output_config.return_encoder_output
    return source


def _spectrogram(tensor: str | list[int] | Tensor, shape: tuple[int, int], param: str) -> Floats:
    values, stated = _floats(tensor, param), tensor.shape if isinstance(tensor, Tensor) else []
    if len(values) != math.prod(shape) or stated not in ([], [*shape], [1, *shape]):
        raise invalid(param, f"must have the shape {list(shape)}")
    # Real values lie within about 2 of zero. Huge ones would overflow into the shared cache.
    if np.abs(values).max() > _LARGEST_FEATURE:
        raise invalid(param, f"has a value beyond ±{_LARGEST_FEATURE}")
    return values.reshape(shape)


def _adapter(model: TextModel, body: GenerateRequest) -> Adapter | None:
    if body.lora_config is None or body.lora_config.task_id == -1:
        return chosen_adapter(model, body.model, None)
    if body.lora_config.task_id >= len(model.adapters):
        raise invalid("lora_config.task_id", f"the model has {len(model.adapters)} adapters")
    return list(model.adapters.values())[body.lora_config.task_id]


def _positions(model: TextModel, body: GenerateRequest) -> Tokens | None:
    if (positions := body.position_ids) is None:
        return None
    if not model.runner.takes_positions:
        raise invalid("position_ids", "the model's graph has no such input")
    if len(positions) != len(body.input_token_ids):
        raise invalid("position_ids", "needs one for each input token")
    if max(*positions, positions[-1] + body.max_tokens - 1) >= model.context:
        raise invalid("position_ids", f"would reach past the context of {model.context} tokens")
    return as_tokens(positions)
