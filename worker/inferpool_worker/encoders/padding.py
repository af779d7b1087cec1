"""Texts side by side in a matrix."""

from collections.abc import Sequence

import numpy as np

from inferpool_worker.arrays import Array

BATCH_TOKENS = 1024  # more is no faster on a CPU, and makes other requests wait

Row = Sequence[int] | Array


def padded_length(tokens: int) -> int:
    """A text is padded by its own length alone, so its neighbours cannot change its rounding."""
    step = 1 << max(tokens.bit_length() - 4, 2)
    return -(-tokens // step) * step


def padded(rows: Sequence[Row], length: int, filler: int = 0) -> Array:
    matrix = np.full((len(rows), length), filler, np.int64)
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return matrix


def token_feeds(rows: Sequence[Row], length: int, padding: int = 0) -> dict[str, Array]:
    mask = np.arange(length) < np.array([[len(row)] for row in rows])
    return {"input_ids": padded(rows, length, padding), "attention_mask": mask.astype(np.int64)}
