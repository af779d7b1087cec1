"""A Whisper checkpoint in safetensors."""

import asyncio
import dataclasses

import numpy as np

from inferpool import capabilities
from inferpool_worker.loading.encoder_decoder import serve, vocabulary_of
from inferpool_worker.media.attached import Source
from inferpool_worker.models.files import ModelFiles
from inferpool_worker.models.whisper_m2m100 import Whisper
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings
from inferpool_worker.speech.whisper_rules import WhisperTokens
from inferpool_worker.text.source_format import SourceFormat


def recognises(files: ModelFiles) -> bool:
    return bool(files.json("config.json").get("model_type") == "whisper")


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    from inferpool_worker.speech.transcriber import Transcriber  # imports PyAV

    files.require("generation_config.json")
    config = files.json("config.json")
    model = Whisper(config)
    tokens = WhisperTokens(files.json("generation_config.json"))
    form = SourceFormat(
        tokens.start, model.longest_source, config["d_model"], spectrogram=model.spectrogram
    )
    blank = Source(np.zeros(model.spectrogram, np.float32), form.longest)
    served = serve(files, settings, loop, model, vocabulary_of(files, model), None, form, blank)
    assert served.text is not None
    offered = served.capabilities | {capabilities.AUDIO_INPUT}
    transcriber = Transcriber(served.text, tokens)
    return dataclasses.replace(served, capabilities=offered, transcriber=transcriber)
