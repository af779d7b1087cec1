"""The slots of running sequences. On the CPU, a free slot keeps its row for a later sequence."""

import bisect

from inferpool_worker.engine.blocks import BLOCK_TOKENS, Block
from inferpool_worker.engine.slot_memory import SlotMemory

# Steps are cheapest when the slots in use are close together, so a short copy is the lesser cost.
_WORTH_A_GAP = 8  # blocks


class Slots:
    def __init__(self, count: int, memory: SlotMemory | None) -> None:
        self._memory = memory
        # The free ones, longest unused first, each with the blocks that its row is a copy of.
        self._free: dict[int, list[Block]] = {slot: [] for slot in range(count)}
        self._kept_blocks = 0

    def take(self, blocks: list[Block]) -> int:
        """A slot whose row starts with these blocks. Only those that it lacks are copied."""
        slot = max(self._free, key=lambda s: (_common(self._free[s], blocks) // _WORTH_A_GAP, -s))
        had = self._free.pop(slot)
        self._kept_blocks -= len(had)
        if self._memory:
            kept = _common(had, blocks)
            if len(had) > len(blocks) + _WORTH_A_GAP:
                self._memory.clear(slot, len(blocks) * BLOCK_TOKENS)
            self._memory.load(slot, kept, [block.id for block in blocks[kept:]])
        return slot

    def give_back(self, slot: int, blocks: list[Block]) -> None:
        self._free[slot] = blocks if self._memory else []
        self._kept_blocks += len(self._free[slot])

    def keep_at_most(self, blocks: int) -> None:
        """Return the memory of free rows until they hold no more than this."""
        for slot, kept in self._free.items() if self._kept_blocks > blocks else ():
            if self._memory and kept and self._kept_blocks > blocks:
                self._memory.clear(slot, 0)
                self._free[slot] = []
                self._kept_blocks -= len(kept)


def _common(first: list[Block], second: list[Block]) -> int:
    """Blocks are equal only to themselves, and each stands for all that came before it."""
    places = range(min(len(first), len(second)))
    return bisect.bisect(places, False, key=lambda i: first[i] is not second[i])
