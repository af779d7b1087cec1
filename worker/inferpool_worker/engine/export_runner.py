"""Runs a ready-made export in onnxruntime-genai's layout.

Its attention takes either one token from every row or several from a single row.
"""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Floats
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.engine.runner import Row
from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.models.attention import DecoderShape


class ExportRunner:
    block_tokens = BLOCK_TOKENS
    max_step_tokens = 128

    def __init__(
        self, session: ort.InferenceSession, shape: DecoderShape, slots: int, blocks: int
    ) -> None:
        self.slots, self.blocks = slots, blocks
        self.takes_positions = any(i.name == "position_ids" for i in session.get_inputs())
        self._session, self._vocabulary = session, shape.vocabulary
        self._memory = SlotMemory(shape, slots, blocks, shape.context)
        self.slot_memory: SlotMemory | None = self._memory

    def run(self, rows: Sequence[Row]) -> Floats:
        singles = [row for row in rows if len(row.tokens) == 1]
        batches = [[row] for row in rows if len(row.tokens) > 1] + [singles] * bool(singles)
        logits = {slot: answers for batch in batches for slot, answers in self._run(batch).items()}
        return np.concatenate([logits[row.slot] for row in rows])

    def _run(self, rows: list[Row]) -> dict[int, Floats]:
        first, end = min(row.slot for row in rows), max(row.slot for row in rows) + 1
        width = len(rows[0].tokens)
        # Slots between those of the batch write a token too, where it does no harm.
        lengths = self._memory.lengths[first:end] + 1
        tokens, positions = np.zeros((2, end - first, width), np.int64)
        for row in rows:
            place, length = row.slot - first, row.past + width
            lengths[place] = self._memory.lengths[row.slot] = length
            tokens[place], positions[place] = row.tokens, row.positions or range(row.past, length)
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        logits = np.empty((end - first, width, self._vocabulary), np.float32)
        binding = self._session.io_binding()
        self._memory.bind(binding, first, end)
        binding.bind_cpu_input("input_ids", tokens)
        binding.bind_cpu_input("attention_mask", mask)
        if self.takes_positions:
            binding.bind_cpu_input("position_ids", positions)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(binding)
        return {row.slot: logits[row.slot - first, width - row.answers :] for row in rows}
