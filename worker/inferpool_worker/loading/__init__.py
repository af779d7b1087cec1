"""From a model's files to something that serves. Each module here loads one kind of model."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from inferpool import capabilities
from inferpool.errors import ExitCode, StartupError
from inferpool.pool import Defaults
from inferpool_worker.loading import (
    bert,
    encoder_decoder,
    genai_export,
    llama,
    piper,
    smolvlm,
    whisper,
)
from inferpool_worker.models.files import ModelFiles, open_files, unsupported
from inferpool_worker.models.runtime import require_cuda
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings


class Family(NamedTuple):
    recognises: Callable[[ModelFiles], bool]
    load: Callable[[ModelFiles, Settings, asyncio.AbstractEventLoop], Served]
    description: str


# The first that recognises a model loads it.
FAMILIES = (
    Family(genai_export.recognises, genai_export.load, "onnxruntime-genai exports"),
    Family(llama.recognises, llama.load, "Llama, Mistral, Qwen2 and Qwen3"),
    Family(bert.recognises, bert.load, "BERT, RoBERTa and XLM-RoBERTa"),
    Family(encoder_decoder.recognises, encoder_decoder.load, "T5, M2M100 and NLLB"),
    Family(smolvlm.recognises, smolvlm.load, "SmolVLM"),
    Family(whisper.recognises, whisper.load, "Whisper"),
    Family(piper.recognises, piper.load, "Piper voices"),
)


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    # These come first, so that the main model's KV cache is sized by the memory that they leave.
    transcriber = voice = None
    if source := settings.speech_to_text:
        transcriber = _load_beside(source, settings, loop).transcriber
        if transcriber is None:
            raise unsupported(f"speechToText: {source} is not a transcription model")
    if source := settings.text_to_speech:
        voice = _load_beside(source, settings, loop).voice
        if voice is None:
            raise unsupported(f"textToSpeech: {source} is not a voice")
    served = _load_family(files, settings, loop)
    if settings.adapter and not (served.text and served.text.adapters):
        raise unsupported("adapters need a text model in safetensors")
    if transcriber or voice:
        if served.text is None or served.transcriber:
            raise unsupported("speechToText and textToSpeech need a chat model as the pool's model")
        hears = {capabilities.AUDIO_INPUT} if transcriber else set()
        speaks = {capabilities.AUDIO_OUTPUT, capabilities.SPEECH} if voice else set()
        offered = served.capabilities | hears | speaks
        served = dataclasses.replace(
            served, capabilities=offered, transcriber=transcriber, voice=voice
        )
    declared = frozenset(settings.capability)
    if missing := (declared & capabilities.BUILT_IN) - served.capabilities:
        has = ", ".join(sorted(served.capabilities))
        message = f"the model lacks the capability {', '.join(sorted(missing))}; it has {has}"
        raise StartupError(message, ExitCode.CAPABILITY_MISSING)
    return dataclasses.replace(served, capabilities=declared or served.capabilities)


def _load_family(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    family = next((family for family in FAMILIES if family.recognises(files)), None)
    if family is None:
        files.require("config.json")
        kind = files.json("config.json").get("model_type")
        known = "; ".join(family.description for family in FAMILIES)
        hint = "in a cluster, `engine: vllm` or `sglang` runs others"
        problem = f"the architecture {kind!r} is not supported (supported: {known})"
        raise unsupported(f"{problem}; {hint}")
    if settings.device == "cuda":
        require_cuda()
    try:
        return family.load(files, settings, loop)
    except KeyError as error:
        raise unsupported(f"the configuration of {files.source} lacks {error}") from error
    except MemoryError as error:
        raise StartupError("the model does not fit in memory", ExitCode.OUT_OF_MEMORY) from error


def _load_beside(source: str, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    """Without the flags that size or tune the main model."""
    precision = "fp32" if settings.precision == "fp32" else "auto"
    plain = {"max_context": None, "kv_cache_mib": None, "precision": precision}
    own = settings.model_copy(update={**plain, "adapter": {}, "defaults": Defaults()})
    return _load_family(open_files(source), own, loop)
