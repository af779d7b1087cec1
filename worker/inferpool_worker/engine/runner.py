"""What the scheduler asks of a model."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from inferpool_worker.arrays import Floats, Ids, Tokens
from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.media.attached import Attached
from inferpool_worker.models.lora import Adapter
from inferpool_worker.models.summary import CHECKSUM
from inferpool_worker.sampling.summary import Draw, Summary


class Row(NamedTuple):
    """One sequence's share of a step."""

    slot: int
    blocks: Tokens  # the ids of its KV blocks, in order
    past: int  # tokens already in the KV cache
    tokens: Tokens
    answers: int  # logits are wanted for this many of the last tokens
    adapter: Adapter | None = None
    positions: Tokens | None = None
    media: Attached | None = None
    draws: Sequence[Draw] = ()  # one for each answer. With them, a summary may be returned


Answers: TypeAlias = Floats | list[Floats | Summary]


class Runner(Protocol):
    slots: int
    blocks: int
    block_tokens: int
    max_step_tokens: int
    takes_positions: bool
    # Set where attention reads a row for each sequence, and not the blocks themselves.
    slot_memory: SlotMemory | None

    def run(self, rows: Sequence[Row]) -> Answers:
        """The rows' answers, one after the other. The next run may overwrite them."""


@runtime_checkable
class CopiesBlocks(Protocol):
    """A runner whose blocks are so long that a part of one is worth reusing."""

    def copy_block(self, source: int, target: int, tokens: int) -> None: ...


def whole(answer: Floats | Summary) -> Floats:
    return answer.logits() if isinstance(answer, Summary) else answer


def is_finite(answer: Floats | Summary) -> bool:
    if isinstance(answer, Summary):
        return math.isfinite(answer.figures[CHECKSUM])
    return math.isfinite(answer.max()) and math.isfinite(answer.min())


def packed(rows: Sequence[Row]) -> tuple[Ids, Ids, Ids]:
    """All the rows' tokens; where each row starts, and the last ends; and the wanted positions."""
    tokens = np.frombuffer(b"".join([row.tokens.tobytes() for row in rows]), np.int32)
    starts, wanted = [0], list[int]()
    for row in rows:
        starts.append(starts[-1] + len(row.tokens))
        wanted += range(starts[-1] - row.answers, starts[-1])
    return tokens, np.array(starts, np.int32), np.array(wanted, np.int32)
