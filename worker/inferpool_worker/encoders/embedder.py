"""An embedding model: token ids in, a vector for each text out."""

import asyncio

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

from inferpool_worker.arrays import Floats
from inferpool_worker.encoders.batcher import Batcher
from inferpool_worker.encoders.pooling import Pooling


class Embedder:
    def __init__(
        self,
        session: ort.InferenceSession,
        tokenizer: Tokenizer,
        pooling: Pooling,
        longest: int,
        padding: int,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.tokenizer, self.longest = tokenizer, longest
        self._session, self._pooling, self._padding = session, pooling, padding
        self._inputs = [value.name for value in session.get_inputs()]
        self._states = session.get_outputs()[0].name
        self.width = len(self._run([[padding]])[0])
        self.embed = Batcher(self._run, loop).run

    def _run(self, texts: list[list[int]]) -> list[Floats]:
        lengths = np.array([len(text) for text in texts])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._padding, np.int64)
        ids[mask] = np.concatenate(texts)
        feeds = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
        }
        (states,) = self._session.run([self._states], {name: feeds[name] for name in self._inputs})
        return [self._pooling.apply(row[:n]) for row, n in zip(states, lengths, strict=True)]
