"""Choosing a token from what the device says about a row of logits."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from inferpool_worker.arrays import Floats
from inferpool_worker.models.summary import SHORTLIST, Figures
from inferpool_worker.sampling.draw import GREEDY_BELOW, draw
from inferpool_worker.sampling.fields import Sampling


@runtime_checkable
class Step(Protocol):
    """A runner that returns summaries, and keeps the logits of its last run."""

    summaries: Floats

    def fetch(self, answer: int) -> Floats:
        """One row of logits, copied from the device."""


class Summary(NamedTuple):
    figures: Figures
    step: Step
    answer: int

    def logits(self) -> Floats:
        return self.step.fetch(self.answer)

    def pick(self, sampling: Sampling, top_p: float, randoms: Iterator[float]) -> int | None:
        """None when only the whole row can tell. The device has used the first random number.

        A draw without filters that passes them is a true draw from what they leave. So is a fresh
        draw from the whole row after one that failed, and the result is exact either way.
        """
        figures = self.figures
        if sampling.temperature < GREEDY_BELOW:
            return int(figures.likeliest)
        next(randoms)
        if sampling.top_k > 0:
            return self._from_shortlist(sampling, top_p, randoms)
        if sampling.min_p and top_p < 1:  # top_p would count only what min_p leaves
            return None
        likely = figures.drawn_weight > 0 and figures.drawn_weight >= sampling.min_p
        return int(figures.drawn) if likely and figures.share_above < top_p else None

    def _from_shortlist(
        self, sampling: Sampling, top_p: float, randoms: Iterator[float]
    ) -> int | None:
        logits, tokens = self.step.summaries[self.answer, len(self.figures) :].reshape(2, -1)
        # Where the last one ties with the k-th, a tied token of lower id may be missing.
        if sampling.top_k >= SHORTLIST or logits[sampling.top_k - 1] == logits[-1]:
            return None
        by_id = np.argsort(tokens)
        return int(tokens[by_id[draw(logits[by_id], sampling, top_p, randoms)]])
