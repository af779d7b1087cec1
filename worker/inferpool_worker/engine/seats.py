"""The encoder's keys and values for the sources being decoded, side by side in one array.

Each source has a seat, which all its beams and choices share.
"""

import numpy as np
from numpy.typing import DTypeLike

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.media.attached import Source
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.blocks import MASKED

# A running sequence may sit out a step. If it loses its seat all the same, it is encoded again.
_IDLE_STEPS = 4


class Seats:
    def __init__(self, shape: DecoderShape, count: int, dtype: DTypeLike) -> None:
        self._array = np.zeros((2 * shape.layers, count, shape.heads, 0, shape.head_size), dtype)
        self.sources: list[Source] = []
        self.changed = False
        self._idle: dict[Source, int] = {}

    @property
    def taken(self) -> Array:
        """[keys and values of each layer, seats, heads, length, head size]"""
        return self._array[:, : len(self.sources)]

    def bias(self) -> Floats:
        lengths = np.array([source.length for source in self.sources]).reshape(-1, 1, 1, 1)
        return (np.arange(self._array.shape[3]) >= lengths) * np.float32(MASKED)

    def make_room(self, wanted: list[Source]) -> list[Source]:
        """For the sources of a step. Returns those that have no seat yet."""
        new = [source for source in wanted if source not in self._idle]
        for source in self.sources[::-1]:
            self._idle[source] = 0 if source in wanted else self._idle[source] + 1
            crowded = len(self.sources) + len(new) > self._array.shape[1]
            if self._idle[source] > (0 if crowded else _IDLE_STEPS):
                self._leave(source)
        longest, room = max(s.length for s in (*self.sources, *new)), self._array.shape[3]
        if not room // 2 < longest <= room:
            old, kept = self.taken, min(room, longest)
            self._array = np.zeros((*self._array.shape[:3], longest, old.shape[4]), old.dtype)
            self.taken[..., :kept, :], self.changed = old[..., :kept, :], True
        return new

    def add(self, source: Source, tensors: list[Floats]) -> None:
        """Each tensor is [length, heads * head size]."""
        for seat, tensor in zip(self._array[:, len(self.sources)], tensors, strict=True):
            by_head = tensor.reshape(source.length, len(seat), -1).transpose(1, 0, 2)
            seat[:, : source.length], seat[:, source.length :] = by_head, 0
        self.sources.append(source)
        self._idle[source], self.changed = 0, True

    def _leave(self, source: Source) -> None:
        seat, last = self.sources.index(source), self.sources.pop()
        if last is not source:
            self._array[:, seat], self.sources[seat] = self._array[:, len(self.sources)], last
        del self._idle[source]
        self.changed = True
