"""What encoder-decoder models share, and the loader of those that read text."""

import asyncio
import dataclasses

from tokenizers import decoders

from inferpool.errors import ExitCode, StartupError
from inferpool_worker import limits
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.engine.source_runner import SourceRunner
from inferpool_worker.loading.graphs import built_session, precision_of
from inferpool_worker.loading.text_model import plan_kv, serve_text
from inferpool_worker.media.attached import Source
from inferpool_worker.models.encoder_decoder import EncoderDecoder
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.layers import ACTIVATION_TYPES
from inferpool_worker.models.t5 import T5
from inferpool_worker.models.whisper_m2m100 import M2M100
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings
from inferpool_worker.text.chat_template import ChatTemplate
from inferpool_worker.text.markup import Markup
from inferpool_worker.text.source_format import SourceFormat, language_tokens
from inferpool_worker.text.vocabulary import Vocabulary, load_tokenizer

_FAMILIES: dict[str, type[T5 | M2M100]] = {"t5": T5, "mt5": T5, "m2m_100": M2M100}
_JOINED_MESSAGES = "{{ messages | map(attribute='content') | join('\n') }}"
_MOST_SLOTS = 32
_TOKENS_PER_SLOT = 256  # sizes the KV cache; longer answers borrow from the others
_SHARE_OF_FREE_MEMORY = 0.5


def recognises(files: ModelFiles) -> bool:
    return files.json("config.json").get("model_type") in _FAMILIES


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    config = files.json("config.json")
    for architecture in config.get("architectures") or ():
        if not architecture.endswith(("ForConditionalGeneration", "WithLMHeadModel")):
            raise unsupported(f"the architecture {architecture} is not supported")
    model, end = _FAMILIES[config["model_type"]](config), config["eos_token_id"]
    vocabulary = vocabulary_of(files, model)
    form = SourceFormat(
        start=config.get("decoder_start_token_id", config["pad_token_id"]),
        longest=model.longest_source,
        width=config["d_model"],
        end=end,
        languages=language_tokens(vocabulary),
        language_last=bool(files.json("tokenizer_config.json").get("legacy_behaviour")),
    )
    defaults = settings.defaults
    for name in {defaults.source_language, defaults.target_language} - {None, *form.languages}:
        raise StartupError(f"--defaults: the model has no language {name!r}")
    template = ChatTemplate(_JOINED_MESSAGES, {})
    return serve(files, settings, loop, model, vocabulary, template, form, form.of_ids([end]))


def vocabulary_of(files: ModelFiles, model: EncoderDecoder) -> Vocabulary:
    tokenizer = load_tokenizer(files)
    if isinstance(tokenizer.decoder, decoders.Metaspace):  # the same, as llguidance can read it
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    end = files.json("config.json")["eos_token_id"]
    return Vocabulary(tokenizer, [end], model.shape.vocabulary)


def serve(
    files: ModelFiles,
    settings: Settings,
    loop: asyncio.AbstractEventLoop,
    model: EncoderDecoder,
    vocabulary: Vocabulary,
    template: ChatTemplate | None,
    form: SourceFormat,
    blank: Source,
) -> Served:
    # T5's activations are too large for fp16.
    precision = precision_of(settings, on_cuda="fp32" if isinstance(model, T5) else "fp16")
    encoder = built_session(files, settings, "encoder", precision, model.build_encoder)
    decoder = built_session(files, settings, "decoder", precision, model.build_decoder)
    dtype, shape = ACTIVATION_TYPES[precision], model.shape
    token_bytes = dtype.itemsize * shape.kv_values_per_token
    slots = settings.max_concurrency or _fitting_slots(settings, token_bytes, model.longest_source)
    budget = token_bytes * max(slots * _TOKENS_PER_SLOT, shape.context + BLOCK_TOKENS)
    plan = plan_kv(settings, shape, token_bytes, budget)
    shape = dataclasses.replace(shape, context=plan.context)
    runner = SourceRunner(
        encoder, decoder, shape, blank, form.longest, slots, plan.blocks, settings.device, dtype
    )
    markup = Markup(vocabulary, template, "none", False, None, None)
    served = serve_text(settings, markup, runner, shape, loop)
    assert served.text is not None
    return dataclasses.replace(served, text=dataclasses.replace(served.text, source_format=form))


def _fitting_slots(settings: Settings, token_bytes: int, longest_source: int) -> int:
    free = limits.free_memory()
    slot_bytes = token_bytes * (longest_source + _TOKENS_PER_SLOT)
    if (fitting := int(free * _SHARE_OF_FREE_MEMORY) // slot_bytes) < 1:
        raise StartupError("no memory is left for the encoder's output", ExitCode.OUT_OF_MEMORY)
    return min(fitting, _MOST_SLOTS)
