"""The steps from a row of logits to a token, in their order."""

import secrets

import numpy as np
from numpy.typing import NDArray

from inferpool_worker.arrays import Floats, Ids, Tokens
from inferpool_worker.generation import Generation
from inferpool_worker.sampling import penalties, repeats
from inferpool_worker.sampling.draw import GREEDY_BELOW, draw, random_pair, random_seeds
from inferpool_worker.sampling.summary import GREEDY, Draw, Summary
from inferpool_worker.schema import invalid
from inferpool_worker.text.vocabulary import Vocabulary

ADJUSTMENTS = (
    penalties.repetition,
    penalties.presence_and_frequency,
    repeats.lz,
    repeats.dry,
    penalties.logit_bias,
)


class Sampler:
    def __init__(self, generation: Generation, vocabulary: Vocabulary, choice: int) -> None:
        self._generation, self._size, self._choice = generation, vocabulary.size, choice
        self._sampling = sampling = generation.sampling
        self._adjustments = [a for make in ADJUSTMENTS if (a := make(sampling, vocabulary))]
        self._seed = secrets.randbits(64) if sampling.seed is None else sampling.seed
        self._top_p = sampling.top_p
        # Last id by the ids before it, by how many those are.
        self._bad_words: dict[int, dict[bytes, list[int]]] = {}
        for word in generation.bad_words:
            same_length = self._bad_words.setdefault(len(word) - 1, {})
            same_length.setdefault(word[:-1].tobytes(), []).append(word[-1])
        self._always_adjusts = bool(
            self._adjustments
            or self._bad_words
            or sampling.no_repeat_ngram_size
            or generation.bias is not None
            or generation.rule
        )

    def adjusted(self, raw: Floats, tokens: Tokens, allowed: NDArray[np.bool_] | None) -> Floats:
        """The logits after the penalties and masks. `raw` is left as it is."""
        generation, sampling = self._generation, self._sampling
        prompt_length = len(generation.prompt)
        too_short = len(tokens) - prompt_length < sampling.min_tokens
        if not (self._always_adjusts or too_short or allowed is not None):
            return raw[: self._size]
        logits, history = raw[: self._size].copy(), np.array(tokens)
        if generation.rule:
            generation.rule(logits, tokens[prompt_length:])
        for adjust in self._adjustments:
            adjust(logits, history, history[prompt_length:])
        if generation.bias is not None:
            logits += generation.bias[: self._size]
        if allowed is not None:
            np.putmask(logits, ~allowed, -np.inf)
        for length, ends in self._bad_words.items():
            logits[ends.get(tokens[len(tokens) - length :].tobytes(), [])] = -np.inf
        if logits.max() == -np.inf:
            raise invalid("bad_words", "no token is left that the request allows")
        # These two masks give way, the n-gram one first, when nothing else would be left.
        stops = np.array([*generation.ending.eos, *generation.ending.stop_tokens], np.intp)
        if too_short and not _mask_unless_last(logits, stops):
            return logits
        if size := sampling.no_repeat_ngram_size:
            _mask_unless_last(logits, repeats.repeated_ngram_ends(history, size))
        return logits

    def pick(self, logits: Floats, position: int) -> int:
        if self._sampling.temperature < GREEDY_BELOW:
            return int(logits.argmax())
        randoms = random_seeds(self._seed, self._choice, position)
        return draw(logits, self._sampling, self._top_p, randoms)

    @property
    def needs_logits(self) -> bool:
        """Whether a summary of them is too little to choose from."""
        return bool(self._always_adjusts or self._sampling.min_tokens or self._sampling.top_n_sigma)

    def draw_at(self, position: int) -> Draw:
        if self._sampling.temperature < GREEDY_BELOW:
            return GREEDY
        return 1 / self._sampling.temperature, *random_pair(self._seed, self._choice, position)

    def pick_from(self, summary: Summary, position: int) -> int:
        randoms = random_seeds(self._seed, self._choice, position)
        if (token := summary.pick(self._sampling, self._top_p, randoms)) is not None:
            return token
        return draw(summary.logits()[: self._size], self._sampling, self._top_p, randoms)

    def observe(self, token: int) -> None:
        sampling = self._sampling
        if sampling.top_p_decay < 1:
            decayed = max(self._top_p * sampling.top_p_decay, sampling.top_p_min)
            self._top_p = sampling.top_p if token in sampling.top_p_reset_ids else decayed


def _mask_unless_last(logits: Floats, tokens: Ids) -> bool:
    before = logits[tokens]
    logits[tokens] = -np.inf
    if logits.max() > -np.inf:
        return True
    logits[tokens] = before
    return False
