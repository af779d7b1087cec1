"""From a model's files to something that serves. Each module here loads one kind of model."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from inferpool import capabilities
from inferpool.errors import ExitCode, StartupError
from inferpool_worker.loading import embedding, genai_export, llama
from inferpool_worker.models.files import ModelFiles, unsupported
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
    Family(embedding.recognises, embedding.load, "BERT-like embedding models in ONNX"),
)


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    if settings.speech_to_text or settings.text_to_speech:
        raise unsupported("speechToText and textToSpeech are not implemented yet")
    family = next((family for family in FAMILIES if family.recognises(files)), None)
    if family is None:
        files.require("config.json")
        kind = files.json("config.json").get("model_type")
        known = "; ".join(family.description for family in FAMILIES)
        raise unsupported(f"the architecture {kind!r} is not supported (supported: {known})")
    if settings.device == "cuda":
        require_cuda()
    try:
        served = family.load(files, settings, loop)
    except KeyError as error:
        raise unsupported(f"the configuration of {files.source} lacks {error}") from error
    except MemoryError as error:
        raise StartupError("the model does not fit in memory", ExitCode.OUT_OF_MEMORY) from error
    if settings.adapter and not (served.text and served.text.adapters):
        raise unsupported("adapters need a text model in safetensors")
    declared = frozenset(settings.capability)
    if missing := (declared & capabilities.BUILT_IN) - served.capabilities:
        has = ", ".join(sorted(served.capabilities))
        message = f"the model lacks the capability {', '.join(sorted(missing))}; it has {has}"
        raise StartupError(message, ExitCode.CAPABILITY_MISSING)
    return dataclasses.replace(served, capabilities=declared or served.capabilities)
