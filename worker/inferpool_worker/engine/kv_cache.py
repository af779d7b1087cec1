"""Which slot and blocks each running sequence holds, and how much of it is already computed."""

import bisect
from dataclasses import dataclass, field

import numpy as np

from inferpool_worker.arrays import Tokens, as_tokens
from inferpool_worker.engine.blocks import Block, BlockPool
from inferpool_worker.engine.runner import CopiesBlocks, Runner
from inferpool_worker.engine.slots import Slots
from inferpool_worker.generation import Generation

_WORTH_A_COPY = 16  # tokens


def common_length(first: Tokens | bytes, second: Tokens | bytes) -> int:
    left, right = (np.frombuffer(bytes(tokens), np.int32) for tokens in (first, second))
    length = min(len(left), len(right))
    differences = np.flatnonzero(left[:length] != right[:length])
    return int(differences[0]) if len(differences) else length


@dataclass(eq=False, slots=True)
class Sequence:
    generation: Generation
    tokens: Tokens
    computed: int = 0  # leading tokens whose KV is in the cache
    slot: int = -1  # none while it waits
    blocks: list[Block] = field(default_factory=list)
    block_ids: Tokens = field(default_factory=as_tokens)
    published: int = 0  # leading blocks that are in the prefix tree


class KvCache:
    def __init__(self, runner: Runner) -> None:
        self.pool = BlockPool(runner.blocks)
        self._size = runner.block_tokens
        self._memory = runner.slot_memory
        self._copier = runner if isinstance(runner, CopiesBlocks) else None
        self._slots = Slots(runner.slots, self._memory)
        self._held = 0  # blocks in all sequences, a shared one counted for each

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._size)

    def _key(self, sequence: Sequence, index: int, end: int) -> bytes:
        """What the tree knows a block by."""
        start, media = index * self._size, sequence.generation.media
        ids = sequence.tokens[start : min(start + self._size, end)]
        return media.cache_key(start, ids) if media else ids.tobytes()

    def cached_blocks(self, sequence: Sequence, limit: int) -> list[Block]:
        """The whole blocks that the tree has for the first `limit` tokens."""
        path, block = [], self.pool.root(sequence.generation.scope)
        for index in range(limit // self._size):
            if (child := block.children.get(self._key(sequence, index, limit))) is None:
                break
            path.append(block := child)
        return path

    def has_room(self, blocks: int, shared: list[Block] | None = None) -> bool:
        """For that many more blocks in one sequence, of which `shared` exist already."""
        if self._memory:  # each row has its own copy
            return self._held + blocks <= self.pool.size
        return blocks - sum(block.users > 0 for block in shared or ()) <= self.pool.available

    def open(self, sequence: Sequence, reusable: int) -> None:
        """Give it a slot, and whatever the cache has of its first `reusable` tokens."""
        self.pool.expire()
        self._share(sequence, self.cached_blocks(sequence, reusable))
        sequence.slot = self._slots.take(sequence.blocks)
        sequence.computed = sequence.published * self._size
        for index in range(sequence.published):
            self._set_retention(sequence, index)
        if self._memory:
            # A row is a copy, so it can also start with a part of a block.
            length, block = self._best_partial_block(sequence, reusable)
            self._memory.load(sequence.slot, sequence.published, [block] if length else [])
            sequence.computed += length
        elif self._copier:
            length, block = self._best_partial_block(sequence, reusable)
            if length >= _WORTH_A_COPY:
                self._continue_from(sequence, block, length)

    def _continue_from(self, sequence: Sequence, block: int, length: int) -> None:
        """Copy the start of a block into a new one, after the sequence's whole blocks."""
        if self._copier and self.reserve(sequence, sequence.computed + length):
            # It may have been evicted just now, to become the new one.
            if block != sequence.block_ids[-1]:
                self._copier.copy_block(block, sequence.block_ids[-1], length)
            sequence.computed += length

    def _best_partial_block(self, sequence: Sequence, limit: int) -> tuple[int, int]:
        wanted = self._key(sequence, sequence.published, limit)
        children = self._last_published(sequence).children
        # The longest match is next to it in sorted order.
        keys = sorted(children)
        place = bisect.bisect(keys, wanted)
        nearest = keys[max(place - 1, 0) : place + 1]
        return max(((common_length(k, wanted), children[k].id) for k in nearest), default=(0, 0))

    def reserve(self, sequence: Sequence, length: int) -> bool:
        missing = self.blocks_for(length) - len(sequence.blocks)
        if missing > 0 and not self.has_room(missing):
            return False
        for _ in range(missing):
            self._append(sequence, self.pool.allocate())
            self._slots.keep_at_most(self.pool.size - self._held)
        return True

    def publish(self, sequence: Sequence) -> None:
        """Offer the blocks that have filled up to other sequences."""
        while (sequence.published + 1) * self._size <= sequence.computed:
            if not self._publish_next(sequence):
                return

    def _publish_next(self, sequence: Sequence) -> bool:
        index = sequence.published
        if sequence.generation.positions is not None or index == len(sequence.blocks):
            return False
        parent, block = self._last_published(sequence), sequence.blocks[index]
        tokens = self._key(sequence, index, sequence.computed)
        if twin := parent.children.get(tokens):
            self.pool.acquire(twin)
            self.pool.release(block)
            sequence.blocks[index], sequence.block_ids[index] = twin, twin.id
        else:
            block.tokens, block.parent, parent.children[tokens] = tokens, parent, block
            if self._memory:
                self._memory.store(sequence.slot, index, block.id)
        self._set_retention(sequence, index)
        sequence.published += 1
        return True

    def fork(self, source: Sequence, target: Sequence) -> None:
        """Make `target`, which may be running already, a copy of `source`."""
        kept = min(target.computed, common_length(source.tokens, target.tokens))
        self._release_blocks(target)
        if target.slot < 0:
            target.slot = self._slots.take([])
        self._share(target, source.blocks[: source.published])
        target.tokens = source.tokens[:]
        # Blocks are shared only whole. What follows them is copied, or else computed again.
        target.computed = source.computed if self._memory else target.published * self._size
        if self._memory:
            self._memory.copy(source.slot, target.slot, kept, source.computed)
        elif 0 < (rest := source.computed - target.computed) <= self._size:
            self._continue_from(target, source.block_ids[source.published], rest)

    def close(self, sequence: Sequence) -> None:
        if sequence.slot < 0:
            return
        self.publish(sequence)
        if (self._memory or self._copier) and sequence.computed > sequence.published * self._size:
            self._publish_next(sequence)
        self._slots.give_back(sequence.slot, sequence.blocks)
        self._release_blocks(sequence)
        sequence.slot, sequence.computed = -1, 0

    def _last_published(self, sequence: Sequence) -> Block:
        if sequence.published:
            return sequence.blocks[sequence.published - 1]
        return self.pool.root(sequence.generation.scope)

    def _append(self, sequence: Sequence, block: Block) -> None:
        sequence.blocks.append(block)
        sequence.block_ids.append(block.id)
        self._held += 1

    def _share(self, sequence: Sequence, blocks: list[Block]) -> None:
        for block in blocks:
            self.pool.acquire(block)
            self._append(sequence, block)
        sequence.published = len(blocks)

    def _release_blocks(self, sequence: Sequence) -> None:
        for block in reversed(sequence.blocks):
            self.pool.release(block)
        self._held -= len(sequence.blocks)
        sequence.blocks, sequence.block_ids, sequence.published = [], as_tokens(), 0

    def _set_retention(self, sequence: Sequence, index: int) -> None:
        retention, prompt = sequence.generation.retention, sequence.generation.prompt
        if retention and (rule := retention.at(index * self._size, len(prompt))):
            block, (priority, duration_ms) = sequence.blocks[index], rule
            block.priority = priority
            block.priority_seconds = None if duration_ms is None else duration_ms / 1000
