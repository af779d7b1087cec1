"""A Piper voice."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Floats
from inferpool_worker.media.audio_writer import AudioWriter
from inferpool_worker.schema import invalid
from inferpool_worker.speech.phonemes import phonemes_of
from inferpool_worker.speech.tempo import at_speed

_OPENAI_VOICES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx"),
    *("sage", "shimmer", "verse"),
)
_START, _GAP, _END = "^", "_", "$"
_MOST_PHONEMES = 400  # in one run; numbers and symbols can be far longer spoken than written
_PAUSE_SECONDS = 0.15  # after a sentence


class Voice:
    def __init__(self, session: ort.InferenceSession, config: dict[str, Any], name: str) -> None:
        self.rate: int = config["audio"]["sample_rate"]
        self._session, self._language = session, config["espeak"]["voice"]
        self._ids: dict[str, list[int]] = config["phoneme_id_map"]
        self._replacements: dict[str, list[str]] = config.get("phoneme_map") or {}
        scales = config["inference"]
        self._scales = [scales["noise_scale"], scales["length_scale"], scales["noise_w"]]
        self._inputs = [value.name for value in session.get_inputs()]
        self._speakers: dict[str, int] = {"default": 0, name: 0} | config.get("speaker_id_map", {})
        # One run at a time: requests take turns, phrase by phrase.
        self._thread = ThreadPoolExecutor(1, "voice")

    def speaker(self, name: str, param: str) -> int:
        if name not in self._speakers and name not in _OPENAI_VOICES:
            known = ", ".join(list(self._speakers)[:20])
            raise invalid(param, f"is neither one of OpenAI's voices nor one of {known}")
        return self._speakers.get(name, 0)

    def writer(self, kind: str) -> AudioWriter:
        return AudioWriter(kind, self.rate)

    async def say(self, phrase: str, speaker: int, speed: float = 1) -> Floats:
        phonemes = await asyncio.to_thread(phonemes_of, phrase, self._language)
        loop, sounds = asyncio.get_running_loop(), []
        for start in range(0, len(phonemes), _MOST_PHONEMES):
            part = phonemes[start : start + _MOST_PHONEMES]
            sounds.append(await loop.run_in_executor(self._thread, self.run, part, speaker))
        if not phonemes or phonemes.endswith((".", "!", "?")):
            sounds.append(np.zeros(int(self.rate * _PAUSE_SECONDS), np.float32))
        return await asyncio.to_thread(at_speed, np.concatenate(sounds), self.rate, speed)

    def run(self, phonemes: str, speaker: int) -> Floats:
        replaced = (new for old in phonemes for new in self._replacements.get(old, [old]))
        known = [_START, *(phoneme for phoneme in replaced if phoneme in self._ids)]
        ids = [i for phoneme in known for i in self._ids[phoneme] + self._ids[_GAP]]
        ids += self._ids[_END]
        feeds = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(self._scales, np.float32),
            "sid": np.array([speaker], np.int64),
        }
        samples: Floats = self._session.run(None, {name: feeds[name] for name in self._inputs})[0]
        return samples.ravel()
