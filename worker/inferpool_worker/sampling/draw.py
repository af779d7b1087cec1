"""The filters, and the random draw from what they leave."""

import hashlib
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
    """For a device: exact in float32, and independent of `random_numbers`."""
    state = struct.pack("<QQQ", seed % 2**64, choice, position)
    bits = int.from_bytes(hashlib.blake2b(state, digest_size=6).digest())
    return (bits >> 24) / 2**24, bits % 2**24 / 2**24


def random_numbers(seed: int, choice: int, position: int) -> Iterator[float]:
    """Uniform in [0, 1), and a function of the arguments alone."""
    state = struct.pack("<QQQ", seed % 2**64, choice, position)
    while True:
        state = hashlib.blake2b(state, digest_size=8).digest()
        yield (int.from_bytes(state) >> 11) / 2**53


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


def _locate(weights: Floats, share: float) -> tuple[int, float]:
    """The index at which the running sum passes this share of the total, and the total."""
    whole = len(weights) // _GROUP * _GROUP
    sums = np.empty(whole // _GROUP + 1)
    sums[:-1] = np.einsum("ij->i", weights[:whole].reshape(-1, _GROUP))  # twice as fast as sum
    sums[-1] = weights[whole:].sum()
    sums = sums.cumsum()
    target = share * sums[-1]
    group = int(sums.searchsorted(target, "right"))
    within = weights[group * _GROUP : (group + 1) * _GROUP].cumsum(dtype=np.float64)
    rest = min(target - (sums[group - 1] if group else 0), math.nextafter(within[-1], 0))
    return group * _GROUP + int(within.searchsorted(rest, "right")), float(sums[-1])


def draw(logits: Floats, sampling: Sampling, top_p: float, randoms: Iterator[float]) -> int:
    peak = float(logits[logits.argmax()])
    tokens = _shortlist(logits, sampling, peak)
    weights = (logits if tokens is None else logits[tokens]) - np.float32(peak)
    weights *= np.float32(1 / sampling.temperature)
    np.exp(weights, out=weights)
    chosen, total = _locate(weights, next(randoms))
    # top_p without a sort. A token is in the nucleus when those ranked above it hold less than p.
    # If it is not, the whole nucleus is among them, so draw again from those.
    while top_p < 1 and weights[chosen] <= (1 - top_p) * total:
        above = weights > weights[chosen]
        above[:chosen] = weights[:chosen] >= weights[chosen]
        ranked_above = np.flatnonzero(above)
        if not len(ranked_above) or weights[ranked_above].sum() < top_p * total:
            break
        weights = weights[ranked_above]
        tokens = ranked_above if tokens is None else tokens[ranked_above]
        chosen, _ = _locate(weights, next(randoms))
    return chosen if tokens is None else int(tokens[chosen])
