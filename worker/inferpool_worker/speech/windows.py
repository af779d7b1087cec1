"""Cuts a long recording at its pauses, into windows that can be transcribed side by side."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from inferpool_worker.arrays import Floats
from inferpool_worker.speech.spectrogram import RATE

_LONGEST, _SHORTEST = 30 * RATE, 24 * RATE
_STEP = RATE // 50
_PAUSE_STEPS = 10
_SILENT = 3e-4  # an amplitude of 10 in 16 bits
_SYLLABLE = RATE // 10
_LEAD_IN = 0.2  # seconds
_STEADY = 1.5  # the loudest moment's energy over a quiet one's


class Window(NamedTuple):
    start: float  # seconds into the recording
    samples: Floats

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    @property
    def is_silent(self) -> bool:
        """Too quiet to hold speech, or as steady as a hiss or a hum. Whisper would invent text."""
        if len(self.samples) < _SYLLABLE or np.ptp(self.samples) < 2 * _SILENT:
            return True
        changes = np.diff(self.samples)  # leaves out the slow swells of a rumble
        whole = changes[: len(changes) // _SYLLABLE * _SYLLABLE].reshape(-1, _SYLLABLE)
        energies = np.square(whole).sum(axis=1)
        return len(energies) > 2 and bool(energies.max() < _STEADY * np.quantile(energies, 0.1))

    def from_first_sound(self) -> "Window":
        """Whisper starts its first segment within a second, wherever the speech begins."""
        seconds = int((np.abs(self.samples) > _SILENT).argmax()) / RATE
        return self.after(seconds - _LEAD_IN) if seconds > 1 else self

    def after(self, seconds: float) -> "Window":
        return Window(self.start + seconds, self.samples[round(seconds * RATE) :])


def _quietest(samples: Floats) -> int:
    energies = np.square(samples[_SHORTEST:_LONGEST]).reshape(-1, _STEP).sum(axis=1)
    pauses = np.convolve(energies, np.ones(_PAUSE_STEPS), "valid")
    return _SHORTEST + (int(pauses.argmin()) + _PAUSE_STEPS // 2) * _STEP


def windows_of(pieces: Iterable[Floats]) -> Iterator[Window]:
    start, held = 0, np.empty(0, np.float32)
    for piece in pieces:
        held = np.concatenate([held, piece])
        while len(held) > _LONGEST:
            cut = _quietest(held)
            yield Window(start / RATE, held[:cut])
            start, held = start + cut, held[cut:]
    yield Window(start / RATE, held)
