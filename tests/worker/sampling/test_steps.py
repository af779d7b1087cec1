"""Each step from logits to a token: against worked examples, plain loops and transformers."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from inferpool.errors import ApiError
from inferpool_worker.arrays import as_tokens
from inferpool_worker.generation import Generation
from inferpool_worker.parsing.ending import Ending
from inferpool_worker.sampling.draw import draw, random_seeds
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.sampling.sampler import Sampler

SIZE, EOS, BREAKER = 8, 7, 5
LOGITS = np.array([2, -1, 0.5, 3, -2, 1, 0, 1.5], np.float32)
histories = st.lists(st.sampled_from([1, 1, 2, 2, 3, BREAKER]), min_size=1, max_size=30)


class Letters(SimpleNamespace):
    __hash__ = object.__hash__


VOCABULARY = Letters(size=SIZE, spelling=lambda token: b"a:" if token == BREAKER else b"a")


def sampler(prompt=(0,), bad_words=(), vocabulary=VOCABULARY, **fields):
    ending, words = Ending(100, eos=frozenset({EOS})), tuple(map(as_tokens, bad_words))
    generation = Generation(as_tokens(prompt), ending, Sampling(**fields), bad_words=words)
    return Sampler(generation, vocabulary, 0)


def adjusted(prompt, output=(), allowed=None, **fields):
    return sampler(prompt, **fields).adjusted(LOGITS, as_tokens([*prompt, *output]), allowed)


def taken(prompt, output=(), **fields):
    return LOGITS - adjusted(prompt, output, **fields)


@pytest.mark.parametrize(
    ("fields", "amount"),
    [
        ({"dry_multiplier": 0.8}, 1.4),
        ({"lz_penalty": 0.5}, 1.5),
        ({"no_repeat_ngram_size": 3}, np.inf),
    ],
)
def test_worked_example(fields, amount):
    assert taken([0], [1, 2, 3, 4, 1, 2, 3], **fields) == pytest.approx(
        [0, 0, 0, 0, amount, 0, 0, 0]
    )


@given(histories, histories, st.floats(0.1, 5), st.integers(1, 4))
def test_penalty_ngrams_and_bad_words_match_transformers(prompt, output, penalty, size):
    words = [[6], [1, 4], [2, 0]]
    steps = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(penalty),
            transformers.NoRepeatNGramLogitsProcessor(size),
            transformers.NoBadWordsLogitsProcessor(words),
        ]
    )
    expected = steps(torch.tensor([prompt + output]), torch.tensor(LOGITS)[None])[0].numpy()
    fields = {"repetition_penalty": penalty, "no_repeat_ngram_size": size, "bad_words": words}
    np.testing.assert_allclose(adjusted(prompt, output, **fields), expected, rtol=1e-6)


@given(histories, histories)
def test_repetition_then_presence_and_frequency_then_bias(prompt, output):
    expected = LOGITS.copy()
    for token in {*prompt, *output}:
        expected[token] *= 0.5 if expected[token] > 0 else 2
    for token, count in Counter(output).items():
        expected[token] -= 0.25 * count + 1.5
    expected[1] += 7
    fields = {"repetition_penalty": 2, "frequency_penalty": 0.25, "presence_penalty": 1.5}
    assert adjusted(prompt, output, **fields, logit_bias={"1": 7}) == pytest.approx(expected)


@given(histories, histories, st.sampled_from([1, 12]))
def test_lz_counts_ngrams_in_the_latest_output(prompt, output, copies):
    window, expected = (output * copies)[-256:], np.zeros(SIZE)
    for weight, n in enumerate((3, 4, 5), 1):
        for start in range(len(window) - n + 1):
            if window[start : start + n - 1] == window[1 - n :]:
                expected[window[start + n - 1]] += weight
    assert taken(prompt, output * copies, lz_penalty=1) == pytest.approx(expected)


@given(histories, st.integers(1, 3), st.sampled_from([-1, 0, 6]))
def test_dry_penalises_the_longest_repeat_once(history, allowed, last_n):
    seen, expected = {-1: history, 0: [], 6: history[-6:]}[last_n], np.zeros(SIZE)
    for place, follower in enumerate(seen):
        for length in range(allowed, place + 1):
            tail = seen[-length:]
            if seen[place - length : place] == tail and BREAKER not in [*tail, follower]:
                expected[follower] = max(expected[follower], 2 * 1.5 ** (length - allowed))
    fields = {"dry_base": 1.5, "dry_allowed_length": allowed, "dry_penalty_last_n": last_n}
    assert taken(history, dry_multiplier=2, **fields) == pytest.approx(expected, rel=1e-5)


def test_extreme_penalties_stay_finite():
    fields = dict.fromkeys(
        ["dry_multiplier", "dry_base", "lz_penalty", "repetition_penalty"], 1e308
    )
    assert np.isfinite(adjusted([1], [1] * 900, **fields)).all()


def test_masks_give_way_in_order():
    def left(allowed, **fields):
        mask = np.isin(np.arange(SIZE), allowed)
        logits = adjusted([1], allowed=mask, no_repeat_ngram_size=1, min_tokens=5, **fields)
        return np.flatnonzero(np.isfinite(logits)).tolist()

    assert (left([1, 2, EOS]), left([1, EOS]), left([EOS])) == ([2], [1], [EOS])
    with pytest.raises(ApiError):
        left([2], bad_words=[[2]])


def frequencies(logits, draws=1500, **fields):
    chooser = sampler(seed=5, **fields)
    picks = [chooser.pick(np.array(logits, np.float32), position) for position in range(draws)]
    return np.bincount(picks, minlength=len(logits)) / draws


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"temperature": 2, "top_k": 3},
        {"temperature": 0.7, "min_p": 0.1},
        {"top_p": 0.8},
        {"temperature": 1.5, "top_k": 6, "min_p": 0.15, "top_p": 0.7},
    ],
)
def test_the_draw_follows_the_distribution_of_transformers(fields):
    steps = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(float(fields.get("temperature", 1))),
            transformers.TopKLogitsWarper(fields.get("top_k", SIZE)),
            transformers.MinPLogitsWarper(fields.get("min_p", 0)),
            transformers.TopPLogitsWarper(fields.get("top_p", 1)),
        ]
    )
    expected = steps(None, torch.tensor(LOGITS)[None])[0].softmax(0).numpy()
    deviation = np.sqrt(expected * (1 - expected) / 1500)
    assert (abs(frequencies(LOGITS, **fields) - expected) <= 4 * deviation).all()


@pytest.mark.parametrize(
    ("logits", "fields", "kept"),
    [
        ([4, 3, 1, 0], {"top_n_sigma": 1}, [0, 1]),
        ([4, 3, 1, 0, -np.inf], {"top_n_sigma": 1, "temperature": 2}, [0, 1]),
        ([0, 1, 1, 1], {"temperature": 0}, [1]),
        ([0, 1, 1, 1], {"top_k": 2}, [1, 2]),
        ([0, 1, 1, 1], {"top_k": 99}, [0, 1, 2, 3]),
        ([1, 1, 1, 1], {"top_p": 0.5}, [0, 1]),
        ([0, 2, 1, 1], {"top_p": 1e-9}, [1]),
    ],
)
def test_what_the_filters_keep(logits, fields, kept):
    assert np.flatnonzero(frequencies(logits, 200, **fields)).tolist() == kept


def test_top_p_decays_and_resets():
    chooser = sampler(seed=1, top_p=0.9, top_p_decay=0.5, top_p_min=0.3, top_p_reset_ids=3)
    kept = []
    for token in (0, 0, 0, 3, 0):  # of 7 equal tokens, p keeps ceil(7p)
        kept.append(len({chooser.pick(np.zeros(7, np.float32), place) for place in range(100)}))
        chooser.observe(token)
    assert kept == [7, 4, 3, 3, 7]


@pytest.mark.parametrize("top_p", [1, 0.9])
def test_a_draw_does_not_hang_on_the_last_digits_of_the_logits(top_p):
    """Those differ with the batch. A long, flat tail is the hard case."""
    random, sampling = np.random.default_rng(0), Sampling(temperature=1, top_p=top_p)
    logits = random.normal(0, 1.5, 49152).astype(np.float32)
    rounded_otherwise = logits + random.normal(0, 1e-4, len(logits)).astype(np.float32)
    rounded_otherwise[: len(logits) // 2] += 2e-5
    draws = [
        [draw(row, sampling, top_p, random_seeds(1, 0, position)) for position in range(300)]
        for row in (logits, rounded_otherwise)
    ]
    assert draws[0] == draws[1]
