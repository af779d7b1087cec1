"""A BERT-like model: a vector for each text, or a score for each pair of texts."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

from inferpool.errors import ApiError
from inferpool_worker.arrays import Floats
from inferpool_worker.encoders.batcher import Batcher
from inferpool_worker.encoders.padding import padded, padded_length, token_feeds
from inferpool_worker.encoders.pooling import Pooling

# Far above what tokenizers reach. Longer texts are refused without being tokenised.
MOST_CHARACTERS_PER_TOKEN = 100


class Text(NamedTuple):
    ids: Sequence[int]
    types: Sequence[int] = ()  # which of a pair's texts each token belongs to


class TextEncoder:
    def __init__(
        self,
        session: ort.InferenceSession,
        tokenizer: Tokenizer,
        pooling: Pooling | None,
        longest: int,
        padding: int,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        """Without `pooling`, the graph's output is already one row for each text."""
        self.tokenizer, self.longest = tokenizer, longest
        self.vocabulary_size: int = tokenizer.get_vocab_size()
        self._session, self._pooling, self._padding = session, pooling, padding
        self._inputs = [value.name for value in session.get_inputs()]
        self._output = session.get_outputs()[0].name
        self.width = len(self._run([Text([padding])])[0])
        self._batcher = Batcher(self._run, self._length, loop)

    async def encode(self, texts: list[Text]) -> Floats:
        rows = np.stack(await self._batcher.run(texts))
        if not np.isfinite(rows).all():
            raise ApiError(500, "the model produced values that are not finite")
        return rows

    def _length(self, text: Text) -> int:
        return min(padded_length(len(text.ids)), self.longest)

    def _run(self, texts: list[Text]) -> list[Floats]:
        length = self._length(texts[0])
        feeds = token_feeds([text.ids for text in texts], length, self._padding)
        feeds["token_type_ids"] = padded([text.types for text in texts], length)
        (rows,) = self._session.run([self._output], {name: feeds[name] for name in self._inputs})
        if self._pooling is None:
            return list(rows)
        states = (row[: len(text.ids)] for row, text in zip(rows, texts, strict=True))
        return [self._pooling.apply(row.astype(np.float32, copy=False)) for row in states]
