"""Adjustments against a token that would repeat an earlier run of tokens."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from inferpool_worker.arrays import Floats, Ids
from inferpool_worker.sampling.fields import LONGEST_REPEAT, Sampling
from inferpool_worker.sampling.penalties import LARGEST, Adjustment
from inferpool_worker.text.vocabulary import Vocabulary

_LZ_WINDOW = 256
# By the length of the repeated tail: 1 for the 3-gram, 2 more for the 4-gram, 3 for the 5-gram.
_LZ_WEIGHTS = np.array([0, 0, 1, 3, 6])
_COMPARED_AT_ONCE = 8


def earlier_tails(history: Ids, limit: int) -> tuple[Ids, Ids]:
    """For each earlier place where the history's tail occurs: the token that followed it there,
    and the length of that tail, up to `limit`."""
    ends = np.flatnonzero(history[:-1] == history[-1:])
    lengths = np.ones(len(ends), np.intp)
    growing, reached, limit = np.arange(len(ends)), 1, min(limit, len(history))
    while len(growing) and reached < limit:
        back = np.arange(reached, min(2 * reached + _COMPARED_AT_ONCE, limit))
        places = ends[growing, None] - back
        same = (history[np.maximum(places, 0)] == history[-1 - back]) & (places >= 0)
        runs = np.logical_and.accumulate(same, axis=1).sum(axis=1)
        lengths[growing] += runs
        growing, reached = growing[runs == len(back)], reached + len(back)
    return history[ends + 1], lengths


def lz(sampling: Sampling, vocabulary: Vocabulary) -> Adjustment | None:
    def adjust(logits: Floats, history: Ids, generated: Ids) -> None:
        followers, lengths = earlier_tails(generated[-_LZ_WINDOW:], len(_LZ_WEIGHTS) - 1)
        np.subtract.at(logits, followers, min(sampling.lz_penalty, LARGEST) * _LZ_WEIGHTS[lengths])

    return adjust if sampling.lz_penalty else None


@lru_cache(maxsize=16)
def _breaker_flags(vocabulary: Vocabulary, breakers: tuple[str, ...]) -> NDArray[np.bool_]:
    spellings = np.array([vocabulary.spelling(token) for token in range(vocabulary.size)])
    flags = np.zeros(vocabulary.size, np.bool_)
    for breaker in breakers:
        flags |= np.strings.find(spellings, breaker.encode()) >= 0
    return flags


def dry(sampling: Sampling, vocabulary: Vocabulary) -> Adjustment | None:
    last_n, allowed = sampling.dry_penalty_last_n, sampling.dry_allowed_length
    if not sampling.dry_multiplier or not last_n:
        return None
    is_breaker = _breaker_flags(vocabulary, tuple(sampling.dry_sequence_breakers))

    def adjust(logits: Floats, history: Ids, generated: Ids) -> None:
        history = history[-min(last_n, len(history)) :] if last_n > 0 else history
        breaks = is_breaker[history[::-1][: allowed + LONGEST_REPEAT]]
        reach = int(breaks.argmax()) if breaks.any() else len(breaks)
        if reach < allowed:
            return
        followers, lengths = earlier_tails(history, reach)
        # Shortest first: where a token repeats as an index, the last assignment stands.
        order = lengths.argsort()
        order = order[(lengths[order] >= allowed) & ~is_breaker[followers[order]]]
        with np.errstate(over="ignore"):
            growth = float(sampling.dry_base) ** (lengths[order] - allowed)
            logits[followers[order]] -= np.minimum(sampling.dry_multiplier * growth, LARGEST)

    return adjust


def repeated_ngram_ends(history: Ids, size: int) -> Ids:
    """The tokens that would complete an n-gram which the history already has."""
    if size == 1:
        return history
    followers, lengths = earlier_tails(history, size - 1)
    return followers[lengths >= size - 1]
