"""Adjustments by how often a token has occurred, and fixed ones.

Each function here and in repeats.py returns the adjustment that a request asks for, or None.
"""

from collections.abc import Callable

import numpy as np

from inferpool_worker.arrays import Floats, Ids
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.text.vocabulary import Vocabulary

# Changes logits in place, given all tokens so far and the generated ones among them.
Adjustment = Callable[[Floats, Ids, Ids], None]

LARGEST = 1e30  # keeps adjusted logits finite


def repetition(sampling: Sampling, vocabulary: Vocabulary) -> Adjustment | None:
    penalty = sampling.repetition_penalty

    def adjust(logits: Floats, history: Ids, generated: Ids) -> None:
        seen = logits[history].astype(np.float64)
        with np.errstate(over="ignore"):
            adjusted = np.where(seen > 0, seen / penalty, seen * penalty)
        logits[history] = adjusted.clip(-LARGEST, LARGEST)

    return adjust if penalty != 1 else None


def presence_and_frequency(sampling: Sampling, vocabulary: Vocabulary) -> Adjustment | None:
    def adjust(logits: Floats, history: Ids, generated: Ids) -> None:
        logits[generated] -= sampling.presence_penalty  # once, however often an index repeats
        np.subtract.at(logits, generated, np.float32(sampling.frequency_penalty))

    return adjust if sampling.presence_penalty or sampling.frequency_penalty else None


def logit_bias(sampling: Sampling, vocabulary: Vocabulary) -> Adjustment | None:
    if not sampling.logit_bias:
        return None
    tokens = np.array([int(token) for token in sampling.logit_bias])
    amounts = np.array(list(sampling.logit_bias.values()), np.float32)

    def adjust(logits: Floats, history: Ids, generated: Ids) -> None:
        logits[tokens] += amounts

    return adjust
