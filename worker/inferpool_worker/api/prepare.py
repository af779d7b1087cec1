"""From the shared fields to a `Generation`, checked against the model."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from inferpool_worker.api.fields import Controls, Decoding, OpenAiFields
from inferpool_worker.api.sources import languages_of, source_of, starting_with
from inferpool_worker.arrays import Tokens, as_tokens
from inferpool_worker.generation import Beams, Generation
from inferpool_worker.models.lora import Adapter
from inferpool_worker.parsing.ending import Ending, LoopDetection
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.tenancy import CALLER

TOO_LONG = "context_length_exceeded"
_FILTERS = ("top_n_sigma", "top_k", "min_p", "top_p", "top_p_decay")
_DEFAULT_LOOPS = {"min_pattern_size": 2, "max_pattern_size": 64, "min_count": 3}
_DEFAULT_LOOPS_FROM = 48


class BeamDefaults(NamedTuple):
    length_penalty: float
    early_stopping: int
    returns_all: bool


class Length(NamedTuple):
    """How many tokens to generate. A default shrinks to fit, and what was asked for does not."""

    asked: int | None
    param: str = "max_tokens"
    default: int | None = None


_OPENAI_BEAMS = BeamDefaults(length_penalty=1.0, early_stopping=0, returns_all=False)


def checked_tokens(model: TextModel, tokens: Iterable[int], param: str) -> Tokens:
    checked = as_tokens(tokens)
    if (highest := max(checked, default=0)) >= model.markup.vocabulary.size:
        raise invalid(param, f"the token id {highest} is outside the vocabulary")
    return checked


def encoded(model: TextModel, text: str, param: str, *, add_special_tokens: bool = False) -> Tokens:
    vocabulary = model.markup.vocabulary
    longest = model.source_format.longest if model.source_format else model.context
    if len(text) > longest * vocabulary.longest_token:
        raise invalid(param, f"is longer than the context of {longest} tokens", TOO_LONG)
    return vocabulary.encode(text, add_special_tokens=add_special_tokens)


def chosen_adapter(model: TextModel, name: str | None, adapter: str | None) -> Adapter | None:
    if adapter is not None:
        CALLER.get().require(adapter)
        if adapter not in model.adapters:
            known = list(filter(CALLER.get().may_use, model.adapters))
            raise invalid("adapter", f"is not one of the model's adapters: {known}")
    named = (adapter, name, model.settings.defaults.adapter)
    return next((model.adapters[n] for n in named if n in model.adapters), None)


def generation_of(
    model: TextModel,
    prompt: Tokens,
    prompt_param: str,
    length: Length,
    decoding: Decoding,
    controls: Controls,
    beam_defaults: BeamDefaults = _OPENAI_BEAMS,
) -> Generation:
    beams = _beams(model, decoding, beam_defaults)
    choices = decoding.one_of("n", "num_return_sequences")
    if beams and (choices or 1) > beams.width:
        param = "n" if decoding.n else "num_return_sequences"
        raise invalid(param, "is above the number of beams")
    loops, loops_from = controls.repetition_detection, 0
    if loops is None and model.settings.detect_loops:
        loops, loops_from = LoopDetection(**_DEFAULT_LOOPS), _DEFAULT_LOOPS_FROM
    eos = model.markup.vocabulary.eos
    generation = Generation(
        prompt=prompt,
        ending=Ending(0, decoding.min_tokens, eos, loops=loops, loops_from=loops_from),
        sampling=_sampling(model, decoding),
        choices=choices or (beams.width if beams and beam_defaults.returns_all else 1),
        beams=beams,
        retention=controls.kv_cache_retention_config,
        speculate=model.settings.speculate,
    )
    return with_prompt(model, generation, prompt, prompt_param, length)


def with_prompt(
    model: TextModel, generation: Generation, prompt: Tokens, prompt_param: str, length: Length
) -> Generation:
    """The same generation for this prompt, with a length that fits after it."""
    max_tokens = _max_tokens(model, prompt, prompt_param, length, generation.beams)
    if generation.ending.min_tokens > max_tokens:
        raise invalid("min_tokens", f"is above the {max_tokens} tokens that may be generated")
    if generation.beams and not max_tokens:
        raise invalid(length.param, "must be at least 1 in a beam search")
    ending = dataclasses.replace(generation.ending, max_tokens=max_tokens)
    return dataclasses.replace(generation, prompt=prompt, ending=ending)


def with_text(
    model: TextModel,
    generation: Generation,
    text: Tokens,
    param: str,
    length: Length,
    body: OpenAiFields,
) -> Generation:
    """Like `with_prompt`, but an encoder-decoder model reads the text with its encoder."""
    source_language, target_language = languages_of(model, body)
    if (form := model.source_format) is None:
        return with_prompt(model, generation, text, param, length)
    if not text:
        raise invalid(param, "is empty")
    # Token ids that already close the text are used as given.
    ids = text.tolist() if form.end in text[-2:] else form.marked(text, source_language)
    rule = None if target_language is None else starting_with(target_language)
    return dataclasses.replace(generation, media=source_of(form, ids, param), rule=rule)


def text_length(body: OpenAiFields, default: int | None = None, *, least: int = 1) -> Length:
    param = "max_tokens" if body.max_completion_tokens is None else "max_completion_tokens"
    asked = body.one_of("max_tokens", "max_completion_tokens")
    if asked is not None and asked < least:
        raise invalid(param, f"must be at least {least}")
    return Length(asked, param, default)


def text_generation_of(
    model: TextModel, prompt: Tokens, prompt_param: str, length: Length, body: OpenAiFields
) -> Generation:
    start = as_tokens([model.source_format.start]) if model.source_format else prompt
    generation = generation_of(model, start, prompt_param, length, body, body)
    generation = with_text(model, generation, prompt, prompt_param, length, body)
    vocabulary = model.markup.vocabulary
    spelled = ((vocabulary.find(stop), stop) for stop in body.stop)
    ending = dataclasses.replace(
        generation.ending,
        eos=frozenset() if body.ignore_eos else vocabulary.eos,
        stop_tokens=frozenset(checked_tokens(model, body.stop_token_ids, "stop_token_ids")),
        stop_strings=tuple(body.stop),
        invisible_stops={t: s for t, s in spelled if t is not None and not vocabulary.visible[t]},
    )
    return dataclasses.replace(
        generation,
        ending=ending,
        bad_words=tuple(word for given in body.bad_words for word in _spellings(model, given)),
        adapter=chosen_adapter(model, body.model, body.adapter),
    )


def _spellings(model: TextModel, word: str | list[int]) -> list[Tokens]:
    if not isinstance(word, str):
        return [checked_tokens(model, word, "bad_words")]
    return [model.markup.vocabulary.encode_within(text) for text in (word, f" {word.lstrip()}")]


def _max_tokens(
    model: TextModel, prompt: Tokens, prompt_param: str, length: Length, beams: Beams | None
) -> int:
    context = model.context
    if beams:  # all of them must fit in the KV cache together
        context = min(context, model.runner.blocks // beams.width * model.runner.block_tokens)
    room = context - len(prompt)
    if not prompt:
        raise invalid(prompt_param, "is empty")
    if room < (length.asked != 0):
        problem = f"has {len(prompt)} tokens, which leaves no room in the context of {context}"
        raise invalid(prompt_param, problem, TOO_LONG)
    if length.asked is None:
        preset = model.settings.defaults.sampling
        return min((preset and preset.max_tokens) or length.default or room, room)
    if length.asked > room:
        problem = f"the context is {context} tokens, so {room} fit after a prompt of {len(prompt)}"
        raise invalid(length.param, problem, TOO_LONG)
    return length.asked


def _sampling(model: TextModel, given: Sampling) -> Sampling:
    preset = model.settings.defaults.sampling
    values = preset.model_dump(exclude_none=True, exclude={"max_tokens"}) if preset else {}
    values |= {f: getattr(given, f) for f in given.model_fields_set & Sampling.model_fields.keys()}
    sampling = Sampling(**values)
    checked_tokens(model, map(int, sampling.logit_bias), "logit_bias")
    checked_tokens(model, sampling.top_p_reset_ids, "top_p_reset_ids")
    if "top_p_min" in values and sampling.top_p_min > sampling.top_p:
        raise invalid("top_p_min", "is above top_p")
    return sampling


def _beams(model: TextModel, given: Decoding, defaults: BeamDefaults) -> Beams | None:
    width = given.one_of("num_beams", "beam_width") or 1
    penalty = defaults.length_penalty if given.length_penalty is None else given.length_penalty
    stopping = defaults.early_stopping if given.early_stopping is None else given.early_stopping
    beams = Beams(
        width,
        penalty,
        2 if stopping == "never" else int(stopping),
        given.beam_search_diversity_rate,
    )
    if width == 1:
        changed = {
            "length_penalty": beams.length_penalty != defaults.length_penalty,
            "early_stopping": beams.early_stopping != defaults.early_stopping,
            "beam_search_diversity_rate": beams.diversity != 0,
        }
        if param := next((name for name in changed if changed[name]), None):
            raise invalid(param, "needs more than one beam")
        return None
    if width > (widest := min(model.settings.max_beams, model.runner.slots)):
        raise invalid("num_beams" if given.num_beams else "beam_width", f"is above {widest}")
    if given.temperature not in (0, 1):
        raise invalid("temperature", "must be 0 or 1 in a beam search")
    for name in _FILTERS:
        if getattr(given, name) not in (Sampling.model_fields[name].default, -1):
            raise invalid(name, "does not apply to a beam search")
    return beams
