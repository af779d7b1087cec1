"""Runs our own graph on the CPU: prompt chunks, decodes and drafts together in one run."""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.engine.picture_feeds import PictureFeeds
from inferpool_worker.engine.runner import Row, packed
from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.lora import MASK_INPUT, Adapter, AdapterInputs


class SlotRunner:
    max_step_tokens = 256
    takes_positions = False

    def __init__(
        self,
        session: ort.InferenceSession,
        shape: DecoderShape,
        adapters: AdapterInputs,
        slots: int,
        blocks: int,
    ) -> None:
        self.slots, self.blocks = slots, blocks
        self._session, self._adapters = session, adapters
        self._pictures = PictureFeeds(session)
        self._memory = SlotMemory(shape, slots, blocks, shape.context)
        self.slot_memory: SlotMemory | None = self._memory
        self._logits = np.empty((1, shape.vocabulary), np.float32)
        # Binding the caches takes as long as a small step, so it is redone only for a change.
        self._binding = session.io_binding()
        self._bound_slots = 0
        self._bound_adapters: list[Adapter] | None = None

    def run(self, rows: Sequence[Row]) -> Floats:
        feeds = self._feeds(rows) | self._pictures.of(rows)
        if len(feeds["new_lengths"]) != self._bound_slots:
            self._bound_slots = len(feeds["new_lengths"])
            self._memory.bind(self._binding, 0, self._bound_slots)
        if self._adapters.targets:
            feeds |= self._adapter_feeds(rows)
        for name, values in feeds.items():
            self._binding.bind_cpu_input(name, values)
        answers = len(feeds["wanted"])
        if answers > len(self._logits):
            self._logits = np.empty((answers, self._logits.shape[1]), np.float32)
        logits = self._logits[:answers]
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(self._binding)
        return logits

    def _feeds(self, rows: Sequence[Row]) -> dict[str, Array]:
        tokens, starts, wanted = packed(rows)
        slots = np.array([row.slot for row in rows], np.int32)
        counts = starts[1:] - starts[:-1]
        width, used = int(counts.max()), int(slots.max()) + 1
        # A slot with no new tokens is left alone.
        new_lengths, last_positions = np.zeros((2, used), np.int32)
        new_lengths[slots] = counts
        last_positions[slots] = [row.past + len(row.tokens) - 1 for row in rows]
        order = np.arange(len(tokens), dtype=np.int32)
        from_rows = order + np.repeat(slots * width - starts[:-1], counts)
        to_rows = np.zeros(used * width, np.int32)
        to_rows[from_rows] = order
        return {
            "input_ids": tokens,
            "wanted": wanted,
            "to_rows": to_rows.reshape(used, width),
            "from_rows": from_rows,
            "new_lengths": new_lengths,
            "last_positions": last_positions,
            "length_bound": np.array(last_positions.max() + 1, np.int32),
        }

    def _adapter_feeds(self, rows: Sequence[Row]) -> dict[str, Array]:
        in_use = {row.adapter for row in rows}
        active = [adapter for adapter in self._adapters.adapters if adapter in in_use]
        mask = self._adapters.mask(active, [(row.adapter, len(row.tokens)) for row in rows])
        feeds = {MASK_INPUT: mask.astype(np.float32)}
        if active != self._bound_adapters:
            self._bound_adapters, self._matrices = active, self._adapters.stacked(active)
            feeds |= self._matrices
        return feeds
