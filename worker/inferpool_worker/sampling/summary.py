"""Choosing a token from what the device says about a row of logits."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from inferpool_worker.arrays import Floats
from inferpool_worker.models.summary import DRAW_WIDTH, FIGURES, FIRST_DRAW, LIKELIEST, SHORTLIST
from inferpool_worker.sampling.draw import GREEDY_BELOW, draw
from inferpool_worker.sampling.fields import Sampling

# What a device draws with: 1 / temperature, and a random share for each draw.
Draw = tuple[float, float, float]
GREEDY: Draw = (1.0, 0.0, 0.0)


@runtime_checkable
class Step(Protocol):
    """A runner that returns summaries, and keeps the logits of its last run."""

    summaries: Floats
    before_launch: Callable[[], None]  # called as the device is about to get busy

    def fetch(self, answer: int) -> Floats:
        """One row of logits, copied from the device."""


class Summary(NamedTuple):
    figures: list[float]  # the columns before the shortlist
    step: Step
    answer: int

    def logits(self) -> Floats:
        return self.step.fetch(self.answer)

    def pick(self, sampling: Sampling, top_p: float, randoms: Iterator[bytes]) -> int | None:
        """None when only the whole row can tell. `randoms` are others than the device's.

        A draw without filters that passes them is a true draw from what they leave. So is a fresh
        draw from the whole row after those that failed, and the result is exact either way.
        """
        figures = self.figures
        if sampling.temperature < GREEDY_BELOW:
            return int(figures[LIKELIEST])
        if sampling.top_k > 0:
            return self._from_shortlist(sampling, top_p, randoms)
        if sampling.min_p and top_p < 1:  # top_p would count only what min_p leaves
            return None
        for start in range(FIRST_DRAW, FIGURES, DRAW_WIDTH):
            token, weight, share_above = figures[start : start + DRAW_WIDTH]
            if weight > 0 and weight >= sampling.min_p and share_above < top_p:
                return int(token)
        return None

    def _from_shortlist(
        self, sampling: Sampling, top_p: float, randoms: Iterator[bytes]
    ) -> int | None:
        logits, tokens = self.step.summaries[self.answer, FIGURES:].reshape(2, -1)
        # Where the last one ties with the k-th, a tied token of lower id may be missing.
        if sampling.top_k >= SHORTLIST or logits[sampling.top_k - 1] == logits[-1]:
            return None
        by_id = np.argsort(tokens)
        return int(tokens[by_id[draw(logits[by_id], sampling, top_p, randoms)]])
