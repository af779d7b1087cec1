"""What a prompt's tokens depend on besides their ids: pictures, or an encoder's input."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inferpool_worker.arrays import Array, Floats, Ids, Tokens


@dataclass(eq=False)
class Source:
    """The input of an encoder-decoder model: token ids, or a spectrogram."""

    data: Array
    length: int  # of the encoder's output
    keeps_states: bool = False
    states: Floats | None = None  # the encoder's output, once it has run

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(self.data.tobytes()).digest()

    def cache_key(self, start: int, ids: Tokens) -> bytes:
        """For the tokens from `start`. Later blocks are found only through the first."""
        return ids.tobytes() if start else self._digest + ids.tobytes()


class Pictures:
    """Vectors that take the place of some of a prompt's tokens."""

    def __init__(self, places: Ids, features: Sequence[Floats], digests: Sequence[bytes]) -> None:
        """`places` ascend. Each picture has a matrix of features, and a digest of its content."""
        self._places, self._features = places, np.concatenate(features)
        marks = (
            hashlib.shake_256(digest).digest(4 * len(rows))
            for digest, rows in zip(digests, features, strict=True)
        )
        # Negative, so that none equals a real token.
        self._marks = np.frombuffer(b"".join(marks), np.int32) | np.int32(-(2**31))

    def _between(self, start: int, count: int) -> slice:
        return slice(*self._places.searchsorted([start, start + count]))

    def cache_key(self, start: int, ids: Tokens) -> bytes:
        keys, found = np.array(ids), self._between(start, len(ids))
        keys[self._places[found] - start] = self._marks[found]
        return keys.tobytes()

    def features(self, start: int, count: int) -> tuple[Ids, Floats]:
        """Which of these tokens are replaced, counted from `start`, and by what."""
        found = self._between(start, count)
        return self._places[found] - start, self._features[found]


Attached = Source | Pictures
