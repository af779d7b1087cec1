"""KV on the CPU: a row for each running sequence, and blocks that keep prefixes for later ones.

Both are reserved address space. Memory is taken as tokens are written, and a row can give it back.
"""

import math
import mmap
import sys
from contextlib import suppress

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Floats
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.models.attention import MAX_ROW_TOKENS, DecoderShape, cache_names

_LINUX = sys.platform == "linux"
_MAP_NORESERVE = 0x4000 if _LINUX else 0  # in the mmap module only from Python 3.13


def _reserve(shape: tuple[int, ...], *, dense: bool) -> tuple[mmap.mmap, Floats]:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    space = mmap.mmap(-1, 4 * math.prod(shape), flags=flags)
    if _LINUX:  # huge pages save faults, but one for each head of each row would take gigabytes
        with suppress(OSError):  # a kernel that has none
            space.madvise(mmap.MADV_HUGEPAGE if dense else mmap.MADV_NOHUGEPAGE)
    return space, np.frombuffer(space, np.float32).reshape(shape)


class SlotMemory:
    def __init__(self, shape: DecoderShape, slots: int, blocks: int, context: int) -> None:
        self._names = [names for layer in range(shape.layers) for names in cache_names(layer)]
        # A multiple of 1,024 tokens, so that each row starts on a page.
        room = -(-(context + MAX_ROW_TOKENS) // 1024) * 1024
        caches, heads, size = len(self._names), shape.kv_heads, shape.head_size
        self._space, self._rows = _reserve((caches, slots, heads, room, size), dense=False)
        _, self._blocks = _reserve((blocks, caches, heads, BLOCK_TOKENS, size), dense=True)
        # For each slot, a position from which its row holds nothing of use.
        self.lengths = np.zeros(slots, np.int32)

    def bind(self, binding: ort.IOBinding, first: int, end: int) -> None:
        """Make these slots both the past and the present of a run."""
        for (past, present), cache in zip(self._names, self._rows[:, first:end], strict=True):
            place = ("cpu", 0, np.float32, cache.shape, cache.ctypes.data)
            binding.bind_input(past, *place)
            binding.bind_output(present, *place)

    def _span(self, slot: int, index: int) -> Floats:
        return self._rows[:, slot, :, index * BLOCK_TOKENS : (index + 1) * BLOCK_TOKENS]

    def load(self, slot: int, first: int, blocks: list[int]) -> None:
        """Copy these blocks into a row, after its `first` ones."""
        for index, block in enumerate(blocks, first):
            self._span(slot, index)[:] = self._blocks[block]
        self.lengths[slot] = (first + len(blocks)) * BLOCK_TOKENS

    def store(self, slot: int, index: int, block: int) -> None:
        self._blocks[block] = self._span(slot, index)

    def copy(self, source: int, target: int, start: int, end: int) -> None:
        self._rows[:, target, :, start:end] = self._rows[:, source, :, start:end]
        self.lengths[target] = end

    def clear(self, slot: int, position: int) -> None:
        """Give back the memory of a row from this position on."""
        per_cache, per_slot, per_head, per_token = self._rows.strides[:4]
        kept = -(-position * per_token // mmap.PAGESIZE) * mmap.PAGESIZE
        for cache, head in np.ndindex(len(self._names), self._rows.shape[2]):
            start = cache * per_cache + slot * per_slot + head * per_head
            self._space.madvise(mmap.MADV_DONTNEED, start + kept, per_head - kept)
        self.lengths[slot] = position
