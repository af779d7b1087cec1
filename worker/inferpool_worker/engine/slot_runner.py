"""Runs our own graph on the CPU: prompt chunks, decodes and drafts together in one run."""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.engine.picture_feeds import PictureFeeds
from inferpool_worker.engine.runner import Row, packed
from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.lora import MASK_INPUT, Adapter, AdapterInputs


def _slots(rows: Sequence[Row]) -> range:
    return range(min(row.slot for row in rows), max(row.slot for row in rows) + 1)


def _padded_tokens(rows: Sequence[Row]) -> int:
    """Around attention, every slot from the first to the last is as wide as the widest row."""
    return len(_slots(rows)) * max(len(row.tokens) for row in rows)


class _Pass:
    """A binding that lasts between steps. Redoing all of it takes as long as a small step."""

    def __init__(
        self, session: ort.InferenceSession, memory: SlotMemory, adapters: AdapterInputs
    ) -> None:
        self._session, self._memory, self._adapters = session, memory, adapters
        self._pictures = PictureFeeds(session)
        self._binding = session.io_binding()
        self._bound_slots = range(0)
        self._bound_adapters: list[Adapter] | None = None

    def run(self, rows: Sequence[Row], logits: Floats) -> None:
        if (slots := _slots(rows)) != self._bound_slots:
            self._bound_slots = slots
            self._memory.bind(self._binding, slots.start, slots.stop)
        feeds = _feeds(rows, slots) | self._pictures.of(rows)
        if self._adapters.targets:
            feeds |= self._adapter_feeds(rows)
        for name, values in feeds.items():
            self._binding.bind_cpu_input(name, values)
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(self._binding)

    def _adapter_feeds(self, rows: Sequence[Row]) -> dict[str, Array]:
        in_use = {row.adapter for row in rows}
        active = [adapter for adapter in self._adapters.adapters if adapter in in_use]
        mask = self._adapters.mask(active, [(row.adapter, len(row.tokens)) for row in rows])
        feeds = {MASK_INPUT: mask.astype(np.float32)}
        if active != self._bound_adapters:
            self._bound_adapters, self._matrices = active, self._adapters.stacked(active)
            feeds |= self._matrices
        return feeds


def _feeds(rows: Sequence[Row], bound: range) -> dict[str, Array]:
    tokens, starts, wanted = packed(rows)
    slots = np.array([row.slot - bound.start for row in rows], np.int32)
    counts = starts[1:] - starts[:-1]
    width = int(counts.max())
    # A slot with no new tokens is left alone.
    new_lengths, last_positions = np.zeros((2, len(bound)), np.int32)
    new_lengths[slots] = counts
    last_positions[slots] = [row.past + len(row.tokens) - 1 for row in rows]
    order = np.arange(len(tokens), dtype=np.int32)
    from_rows = order + np.repeat(slots * width - starts[:-1], counts)
    to_rows = np.zeros(len(bound) * width, np.int32)
    to_rows[from_rows] = order
    return {
        "input_ids": tokens,
        "wanted": wanted,
        "to_rows": to_rows.reshape(len(bound), width),
        "from_rows": from_rows,
        "new_lengths": new_lengths,
        "last_positions": last_positions,
        "length_bound": np.array(last_positions.max() + 1, np.int32),
    }


class SlotRunner:
    block_tokens = BLOCK_TOKENS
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
        memory = SlotMemory(shape, slots, blocks, shape.context)
        self.slot_memory: SlotMemory | None = memory
        self._passes = [_Pass(session, memory, adapters) for _ in range(2)]
        self._logits = np.empty((1, shape.vocabulary), np.float32)
        # The padding that costs as much as reading all weights once more, as measured.
        self._worth_a_pass = shape.heads * shape.head_size // 4

    def run(self, rows: Sequence[Row]) -> Floats:
        answers = sum(row.answers for row in rows)
        if answers > len(self._logits):
            self._logits = np.empty((answers, self._logits.shape[1]), np.float32)
        end = 0
        for own_pass, group in zip(self._passes, self._groups(rows), strict=False):
            start, end = end, end + sum(row.answers for row in group)
            own_pass.run(group, self._logits[start:end])
        return self._logits[:answers]

    def _groups(self, rows: Sequence[Row]) -> list[Sequence[Row]]:
        """Prompt chunks come last. They run apart when they would widen too many other rows."""
        cut = next((i for i, row in enumerate(rows) if len(row.tokens) > row.answers), 0)
        apart = [rows[:cut], rows[cut:]]
        if cut and _padded_tokens(rows) - sum(map(_padded_tokens, apart)) > self._worth_a_pass:
            return apart
        return [rows]
