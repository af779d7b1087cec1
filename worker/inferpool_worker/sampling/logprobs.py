"""Ranking and scoring tokens without sorting the vocabulary."""

import numpy as np

from inferpool_worker.arrays import Floats, Ids
from inferpool_worker.events import Score

LOWEST_LOGPROB = -9999.0
_GROUPS_PER_WANTED = 4


def likeliest(logits: Floats, count: int) -> Ids:
    """The `count` largest, largest first, and lowest id first among equals."""
    groups = max(count * _GROUPS_PER_WANTED, 256)
    if groups * 4 <= len(logits):
        # At least `count` tokens reach the count-th largest of the groups' maxima.
        peaks = logits[: len(logits) // groups * groups].reshape(-1, groups).max(axis=0)
    else:
        peaks = logits
    floor = np.partition(peaks, -count)[-count] if count < len(peaks) else -np.inf
    candidates = np.flatnonzero(logits >= floor if floor > -np.inf else logits > floor)
    return candidates[np.argsort(-logits[candidates], kind="stable")[:count]]


def log_normaliser(logits: Floats) -> float:
    peak = logits.max()
    shifted = logits - peak
    return float(peak + np.log(np.exp(shifted, out=shifted).sum()))


def score(logits: Floats, token: int, alternatives: int) -> Score:
    normaliser = log_normaliser(logits)
    tokens = [token, *(likeliest(logits, alternatives).tolist() if alternatives else ())]
    logprobs = np.maximum(logits[tokens] - normaliser, LOWEST_LOGPROB).tolist()
    return Score(token, logprobs[0], list(zip(tokens[1:], logprobs[1:], strict=True)))
