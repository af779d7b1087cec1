"""Runs an encoder-decoder model: the encoder for the sources that are new, then the decoder."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike

from inferpool_worker.arrays import Array, Floats, Ids
from inferpool_worker.encoders.padding import BATCH_TOKENS, padded, padded_length, token_feeds
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.engine.runner import Row, packed
from inferpool_worker.engine.seats import Seats
from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.media.attached import Source
from inferpool_worker.models.attention import DecoderShape, cache_names
from inferpool_worker.models.encoder_decoder import cross_names


def _grouped(groups: Ids, count: int) -> tuple[Ids, Ids]:
    """Indices that pad packed tokens into a row for each group, and that pack them again."""
    order = np.argsort(groups, kind="stable").astype(np.int32)
    ascending = groups[order]
    places = np.arange(len(groups)) - ascending.searchsorted(ascending)
    width = int(places.max()) + 1
    to_groups, back = np.zeros((count, width), np.int32), np.empty_like(order)
    to_groups[ascending, places], back[order] = order, ascending * width + places
    return to_groups, back


class SourceRunner:
    block_tokens = BLOCK_TOKENS
    max_step_tokens = 256
    takes_positions = False
    slot_memory: SlotMemory | None = None

    def __init__(
        self,
        encoder: ort.InferenceSession,
        decoder: ort.InferenceSession,
        shape: DecoderShape,
        blank: Source,
        longest_source: int,
        slots: int,
        blocks: int,
        device: str,
        dtype: DTypeLike,
    ) -> None:
        """`blank` stands in for a row that has no source, as when warming up."""
        self.slots, self.blocks = slots, blocks
        self._encoder, self._decoder, self._device = encoder, decoder, device
        self._blank, self._longest = blank, longest_source
        self._seats = Seats(shape, slots, dtype)
        self._cross = [name for layer in range(shape.layers) for name in cross_names(layer)]
        self._logits = np.empty((1, shape.vocabulary), np.float32)
        self._binding = decoder.io_binding()
        self._bound: dict[str, ort.OrtValue] = {}  # a binding does not keep them alive
        for past, present in itertools.chain(*map(cache_names, range(shape.layers))):
            size = (blocks, BLOCK_TOKENS, shape.heads * shape.head_size)
            self._bind(past, np.zeros(size, dtype))
            self._binding.bind_ortvalue_output(present, self._bound[past])

    def _bind(self, name: str, values: Array) -> None:
        """On the CPU this copies nothing."""
        self._bound[name] = ort.OrtValue.ortvalue_from_numpy(values, self._device)
        self._binding.bind_ortvalue_input(name, self._bound[name])

    def run(self, rows: Sequence[Row]) -> Floats:
        sources = [row.media if isinstance(row.media, Source) else self._blank for row in rows]
        self._seat(list(dict.fromkeys(sources)))
        feeds = self._feeds(rows, [self._seats.sources.index(source) for source in sources])
        for name, values in feeds.items():
            self._binding.bind_cpu_input(name, values)
        answers = len(feeds["wanted"])
        if answers > len(self._logits):
            self._logits = np.empty((answers, self._logits.shape[1]), np.float32)
        logits = self._logits[:answers]
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._decoder.run_with_iobinding(self._binding)
        return logits

    def _seat(self, sources: list[Source]) -> None:
        def padded_to(source: Source) -> int:
            return min(padded_length(source.length), self._longest)

        seats = self._seats
        new = sorted(seats.make_room(sources), key=padded_to)
        for length, group in itertools.groupby(new, padded_to):
            while batch := list(itertools.islice(group, max(BATCH_TOKENS // length, 1))):
                self._encode(batch, length)
        if seats.changed:
            seats.changed = False
            self._bind("source_bias", seats.bias())
            for name, values in zip(self._cross, seats.taken, strict=True):
                self._bind(name, values)

    def _encode(self, sources: list[Source], length: int) -> None:
        inputs = [source.data for source in sources]
        is_text = inputs[0].ndim == 1
        feeds = token_feeds(inputs, length) if is_text else {"spectrogram": np.stack(inputs)}
        states, *cross = self._encoder.run(["states", *self._cross], feeds)
        for row, source in enumerate(sources):
            self._seats.add(source, [tensor[row, : source.length] for tensor in cross])
            if source.keeps_states:
                source.states = states[row, : source.length]

    def _feeds(self, rows: Sequence[Row], seats: list[int]) -> dict[str, Array]:
        tokens, starts, wanted = packed(rows)
        owners = np.repeat(np.arange(len(rows)), starts[1:] - starts[:-1])
        offsets = np.array([row.past for row in rows], np.int32) - starts[:-1]
        positions = np.arange(len(tokens), dtype=np.int32) + offsets[owners]
        most = int(positions.max()) // BLOCK_TOKENS + 1
        table = padded([row.blocks[:most] for row in rows], most)
        blocks, places = np.divmod(positions, BLOCK_TOKENS)
        to_rows, from_rows = _grouped(owners, len(rows))
        to_seats, from_seats = _grouped(np.array(seats)[owners], len(self._seats.sources))
        earlier = np.arange(most * BLOCK_TOKENS, dtype=np.int32)
        return {
            "input_ids": tokens,
            "wanted": wanted,
            "positions": positions,
            "cells": np.stack([table[owners, blocks], places], axis=1),
            "block_table": table.astype(np.int32),
            "distances": positions[to_rows][..., None] - earlier,
            "to_rows": to_rows,
            "from_rows": from_rows,
            "to_seats": to_seats,
            "from_seats": from_seats,
        }
