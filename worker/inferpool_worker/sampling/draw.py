"""The filters, and the random draw from what they leave."""

import hashlib
import itertools
import math
import struct
from collections.abc import Iterator

import numpy as np

from inferpool_worker.arrays import Floats, Ids
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.sampling.logprobs import likeliest

GREEDY_BELOW = 1e-5
_GROUP = 256


def random_pair(seed: int, choice: int, position: int) -> tuple[float, float]:
    """For a device: exact in float32, and independent of `random_seeds`."""
    state = struct.pack("<QQQ", seed % 2**64, choice, position)
    bits = int.from_bytes(hashlib.blake2b(state, digest_size=6).digest())
    return (bits >> 24) / 2**24, bits % 2**24 / 2**24


def random_seeds(seed: int, choice: int, position: int) -> Iterator[bytes]:
    """Each for one race, and a function of the arguments alone."""
    return (struct.pack("<QQQQ", seed % 2**64, choice, position, i) for i in itertools.count())


def _shortlist(logits: Floats, sampling: Sampling, peak: float) -> Ids | None:
    """The tokens that pass top_n_sigma, top_k and min_p, by id. None stands for all."""
    floor = -math.inf
    if sampling.top_n_sigma:
        finite = logits if logits.min() > -np.inf else logits[logits > -np.inf]
        with np.errstate(over="ignore"):
            floor = peak - sampling.top_n_sigma * float(finite.std())
    if sampling.min_p:
        floor = max(floor, peak + sampling.temperature * math.log(sampling.min_p))
    floor = max(floor, float(np.finfo(np.float32).min))
    if 0 < sampling.top_k < len(logits):
        tokens = np.sort(likeliest(logits, sampling.top_k))
        return tokens[logits[tokens] >= floor]
    return np.flatnonzero(logits >= floor) if sampling.top_n_sigma or sampling.min_p else None


def _race(weights: Floats, seed: bytes) -> int:
    """An index, in proportion to its weight: each arrives after an exponential time at that rate.

    Unlike a walk along the running sum, this all but never changes with the last digits of the
    weights, and those depend on the batch and the prefix cache.
    """
    bits = np.frombuffer(hashlib.shake_128(seed).digest(4 * len(weights)), "<u4")
    return int((weights / np.log((bits + 0.5) / 2**32)).argmin())


def _locate(weights: Floats, randoms: Iterator[bytes]) -> tuple[int, float]:
    """A race among groups, and one within the winner. Also returns the total weight."""
    whole = len(weights) // _GROUP * _GROUP
    sums = np.empty(whole // _GROUP + 1, np.float32)
    sums[:-1] = np.einsum("ij->i", weights[:whole].reshape(-1, _GROUP))  # twice as fast as sum
    sums[-1] = weights[whole:].sum()
    start = _race(sums, next(randoms)) * _GROUP
    return start + _race(weights[start : start + _GROUP], next(randoms)), float(sums.sum())


def draw(logits: Floats, sampling: Sampling, top_p: float, randoms: Iterator[bytes]) -> int:
    peak = float(logits[logits.argmax()])
    tokens = _shortlist(logits, sampling, peak)
    weights = (logits if tokens is None else logits[tokens]) - np.float32(peak)
    weights *= np.float32(1 / sampling.temperature)
    np.exp(weights, out=weights)
    chosen, total = _locate(weights, randoms)
    # top_p without a sort. A token is in the nucleus when those ranked above it hold less than p.
    # If it is not, the whole nucleus is among them, so draw again from those.
    while top_p < 1 and weights[chosen] <= (1 - top_p) * total:
        above = weights > weights[chosen]
        above[:chosen] = weights[:chosen] >= weights[chosen]
        weights *= above
        if (ranked_above := np.einsum("i->", weights)) < top_p * total or not ranked_above:
            break
        chosen, _ = _locate(weights, randoms)
    return chosen if tokens is None else int(tokens[chosen])
