"""Choosing from the device's summary gives the distribution that the whole row gives."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest

from inferpool_worker.models.graph import GRAPH_FILE, Graph
from inferpool_worker.models.summary import FIGURES, LIKELIEST, add_summary
from inferpool_worker.sampling.draw import draw, random_pair, random_seeds
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.sampling.summary import Summary

WIDTH, TOKENS, DRAWS = 3000, 2990, 2000


def exact(logits, sampling):
    """The spec's steps with a full sort."""
    order = np.argsort(-logits, kind="stable")[: sampling.top_k or None]
    weights = np.exp((logits[order] - logits.max()).astype(float) / sampling.temperature)
    weights = weights[weights >= sampling.min_p]
    weights = weights[: np.searchsorted(weights.cumsum(), sampling.top_p * weights.sum()) + 1]
    return dict(zip(order.tolist(), weights / weights.sum(), strict=False))


@pytest.mark.parametrize(
    "fields",
    [{}, {"top_p": 0.7}, {"min_p": 0.2}, {"top_k": 5, "top_p": 0.9}, {"top_k": 100}],
    ids=str,
)
def test_the_distribution_is_exact(fields, tmp_path):
    graph = Graph(tmp_path)
    add_summary(graph, graph.input("logits", np.float32, ["answers", WIDTH]), TOKENS)
    graph.save()
    logits = np.random.default_rng(0).normal(0, 4, WIDTH).round().astype(np.float32)  # with ties
    logits[TOKENS:] = 50
    sampling = Sampling(temperature=0.8, **fields)
    feeds = {
        "logits": np.tile(logits, (DRAWS, 1)),
        "draws": np.float32([(1 / 0.8, *random_pair(1, 0, i)) for i in range(DRAWS)]),
    }
    (summaries,) = ort.InferenceSession(tmp_path / GRAPH_FILE).run(None, feeds)
    assert summaries[0, LIKELIEST] == logits[:TOKENS].argmax()
    counts = Counter()
    for i, row in enumerate(summaries):
        summary = Summary(row[:FIGURES], SimpleNamespace(summaries=summaries), i)
        randoms = random_seeds(1, 0, i)
        if (token := summary.pick(sampling, sampling.top_p, randoms)) is None:
            token = draw(logits[:TOKENS], sampling, sampling.top_p, randoms)
        counts[token] += 1
    expected = exact(logits[:TOKENS], sampling)
    assert counts.keys() <= expected.keys()
    # Rare tokens are counted together, since the bound holds only for large counts.
    rare = [token for token, share in expected.items() if DRAWS * share < 5]
    for group in [rare, *([token] for token in expected.keys() - rare)]:
        mean = DRAWS * sum(expected[token] for token in group)
        assert abs(sum(counts[token] for token in group) - mean) < 4 * mean**0.5 + 2
