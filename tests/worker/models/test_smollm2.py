"""A real model against transformers."""

import pydoc_data.topics

import pytest
import torch
import transformers

from tests.support import CHAT_MODEL, serving
from tests.worker.tiny import TinyWorker, reference_logits, relative_error, tensor, together

NAME = CHAT_MODEL.removeprefix("hf://")


@pytest.fixture(scope="module")
def passage():
    """Ordinary text as tokens, and the logits that transformers gives for it."""
    text = pydoc_data.topics.topics["objects"]
    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(text).input_ids[:256]
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    return tokens, reference_logits(model, tokens)


def logits_of(server, tokens):
    (output,) = TinyWorker(server.url).outputs(tokens, 1, {"return_context_logits": True})
    return tensor(output["context_logits"])


def test_fp32_logits_match(smol_worker, passage):
    assert relative_error(logits_of(smol_worker, passage[0]), passage[1]) < 1e-3


def test_a_batched_request_matches_the_same_request_alone(smol_worker, passage):
    worker = TinyWorker(smol_worker.url)

    def sample(seed):
        return worker.continuation(passage[0][seed : 9 * seed], 10, temperature=1, seed=seed)

    assert together(sample, range(1, 6)) == list(map(sample, range(1, 6)))


def test_the_default_precision_stays_close(passage):
    with serving("worker", "--model", CHAT_MODEL, "--name", "chat") as server:
        found = torch.tensor(logits_of(server, passage[0])).log_softmax(1)
    expected = torch.tensor(passage[1]).log_softmax(1)
    assert (expected.exp() * (expected - found)).sum(1).mean() < 0.01
