"""The inputs of PagedAttention for one step."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.engine.runner import Row, packed

# Tokens in a block. With fewer, the operator gives up FlashAttention for a kernel that first copies
# every row's keys and values at the longest row's length, which takes gigabytes in a wide step.
PAGE_TOKENS = 256
# A replayed step has fixed shapes, so it is padded to one of these numbers of tokens.
_TOKEN_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512)
_SHORTEST_BUCKET = 512  # of the longest sequence; the buckets double from here


class PagedStep(NamedTuple):
    feeds: dict[str, Array]
    # At most this many new tokens in a row. The longest row has at most, and at least, this many.
    bounds: tuple[int, int, int]
    replayable: bool


def length_bucket(length: int) -> int:
    return max(1 << (length - 1).bit_length(), _SHORTEST_BUCKET)


def paged_step(rows: Sequence[Row], spare_block: int) -> PagedStep:
    """Padding writes to `spare_block`, which no sequence holds."""
    tokens, starts, wanted = packed(rows)
    longest = length_bucket(max(row.past + len(row.tokens) for row in rows))
    table = np.full((len(rows) + 1, longest // PAGE_TOKENS), spare_block, np.int32)
    cells, width = table.reshape(-1).data, table.shape[1]
    for index, row in enumerate(rows):
        blocks = row.blocks[:width]
        cells[index * width : index * width + len(blocks)] = memoryview(blocks)
    past = np.array([row.past for row in rows], np.int32)
    counts = np.diff(starts)
    replayable = len(wanted) == len(tokens) <= _TOKEN_BUCKETS[-1]
    if replayable:
        # Each token of a draft gets a row of its own. The operator writes all keys and values
        # before it attends, so such a row sees the tokens before it.
        size = _TOKEN_BUCKETS[bisect.bisect_left(_TOKEN_BUCKETS, len(tokens))]
        owners = np.repeat(np.arange(len(rows) + 1), [*counts, size - len(tokens)])
        past = padded(np.repeat(past - starts[:-1], counts) + wanted, size)
        table, tokens = table[owners], padded(tokens, size)
        starts, wanted = np.arange(size + 1, dtype=np.int32), np.arange(size, dtype=np.int32)
    else:
        table, wanted = table[:-1], padded(wanted, max(len(wanted), 1))
    feeds = {
        "input_ids": tokens,
        "wanted": wanted,
        "row_starts": starts,
        "past_lengths": past,
        "block_table": table,
    }
    # The lower bound lets the kernel spread a few long rows over the whole device.
    lengths = longest, longest // 2 + 1 if longest > _SHORTEST_BUCKET else 0
    return PagedStep(feeds, (1 if replayable else int(counts.max()), *lengths), replayable)


def padded(values: Array, size: int) -> Array:
    result = np.zeros((size, *values.shape[1:]), values.dtype)
    result[: len(values)] = values
    return result
