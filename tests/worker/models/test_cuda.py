"""The CUDA path. Each test runs on an emulated device, and with `-m gpu` on a real one."""

import onnxruntime as ort
import pytest
import torch

from inferpool.errors import ExitCode, StartupError
from inferpool_worker import loading
from inferpool_worker.engine.paged_runner import PagedRunner
from inferpool_worker.models import runtime
from tests.worker.models.emulated_cuda import EmulatedSession, HostMemory
from tests.worker.models.test_adapters import write_adapters
from tests.worker.tiny import load, prompt_of, reference_logits, tiny_model, tiny_worker, together

SHAPE = {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
GENTLE = {"initializer_range": 0.08}  # keeps 16-bit rounding from growing


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def on_cuda(request, monkeypatch, tmp_path):
    if request.param == "emulated":
        monkeypatch.setattr(loading, "require_cuda", lambda: None)
        monkeypatch.setattr(runtime, "require_flash_attention", lambda: None)
        monkeypatch.setattr(runtime, "open_session", EmulatedSession)
        monkeypatch.setattr(loading.llama, "CudaMemory", HostMemory)

    def start(*flags):
        usual = ["--device", "cuda", "--precision", "fp16", "--kv-cache-mib", 8]
        return tiny_worker(tmp_path, *usual, *flags)

    return start


@pytest.fixture
def reference(tmp_path):
    return tiny_model(tmp_path, **SHAPE, **GENTLE)


def assert_greedy(reference, prompt, tokens):
    """Up to ties that 16 bits cannot tell apart."""
    logits = reference_logits(reference, prompt + tokens)[len(prompt) - 1 : -1, :257]
    assert (logits.max(1) - logits[range(len(tokens)), tokens]).max() < 0.02


@pytest.mark.parametrize(
    ("kind", "precision", "config", "tolerance"),
    [
        ("llama", "auto", {"dtype": torch.bfloat16}, 0.06),
        ("llama", "fp32", {}, 0.03),
        ("mistral", "fp16", {"sliding_window": 20}, 0.01),
        ("qwen2", "fp16", {}, 0.01),
        ("qwen3", "fp16", {}, 0.01),
    ],
)
def test_logits_match_transformers(kind, precision, config, tolerance, on_cuda, tmp_path):
    reference = tiny_model(tmp_path, kind, **SHAPE, **GENTLE, **config)
    with on_cuda("--precision", precision) as worker:
        assert worker.error(reference, prompt_of(70), whole_prompt=True) < tolerance


def test_ragged_batches_under_replay(on_cuda, reference):
    """The longest crosses into the next bucket of lengths, and needs two chunks."""
    with on_cuda() as worker:
        prompts = [prompt_of(length, length) for length in (1, 7, 16, 41, 300, 1015, 1100)]
        assert max(together(lambda prompt: worker.error(reference, prompt, 20), prompts)) < 0.01
        assert 0 < len(worker.model.runner._replayed) < 20


def test_sequences_share_the_blocks_of_a_prefix(on_cuda, reference):
    with on_cuda() as worker:
        start = prompt_of(300)  # a whole block, which is shared, and a part that is copied
        assert [worker.cached_tokens(start) for _ in range(2)] == [0, 299]
        prompts = [start + prompt_of(i + 1, i) for i in range(4)]
        assert max(together(lambda prompt: worker.error(reference, prompt, 20), prompts)) < 0.01


def test_preempted_sequences_go_on_where_they_were(on_cuda, reference):
    with on_cuda("--kv-cache-mib", 1) as worker:  # 2,048 tokens
        before = worker.metric("preemptions")
        config = {"seed": 1, "min_tokens": 40}
        prompts = [prompt_of(240, i) for i in range(8)]
        reply = worker.json("/v1/completions", prompt=prompts, max_tokens=40, **config)
        assert worker.metric("preemptions") > before
        alone = [
            worker.json("/v1/completions", prompt=prompt, max_tokens=40, **config)
            for prompt in prompts[-2:]
        ]
        assert [c["text"] for c in reply["choices"][-2:]] == [
            a["choices"][0]["text"] for a in alone
        ]


def test_drafts_are_verified_in_a_replayed_step(on_cuda, reference):
    with on_cuda() as worker:
        prompt, before = prompt_of(20), worker.metric("accepted_draft")
        tokens = worker.continuation(prompt, 40)
        assert_greedy(reference, prompt, tokens)
        predicted = worker.outputs(prompt, 40, external_draft_tokens_config={"tokens": tokens[:9]})
        assert predicted[0]["token_ids"] == tokens
        assert worker.metric("accepted_draft") >= before + 9


def test_plain_sampling_leaves_the_logits_on_the_device(on_cuda, reference, monkeypatch):
    fetched, fetch = [], PagedRunner.fetch
    monkeypatch.setattr(PagedRunner, "fetch", lambda *a: fetched.append(1) or fetch(*a))
    with on_cuda() as worker:
        fetched.clear()
        settings = [{}, {"temperature": 1}, {"temperature": 0.7, "top_k": 20, "top_p": 0.8}]

        def sample(config):
            return worker.continuation(prompt_of(9), 12, seed=3, **config)

        assert together(sample, settings) == list(map(sample, settings))
        assert not fetched
        assert len(sample({"repetition_penalty": 1.2})) == len(fetched)


def test_beams_and_adapters(on_cuda, reference, tmp_path):
    references, flags = write_adapters(reference, tmp_path)
    with on_cuda(*flags) as worker:

        def error(name):
            return worker.error(references[name], prompt_of(20), 10, model=name)

        assert max(together(error, list(references))) < 0.02
        prompt, wanted = prompt_of(245), {"return_log_probs": True}
        for beam in worker.outputs(prompt, 20, wanted, sampling_config={"beam_width": 3}):
            tokens = beam["token_ids"]
            scores = torch.tensor(reference_logits(reference, prompt + tokens)).log_softmax(1)
            expected = scores[range(len(prompt) - 1, len(scores) - 1), tokens].sum().item()
            assert beam["cum_log_prob"] == pytest.approx(expected, abs=0.1)


@pytest.mark.skipif("CUDAExecutionProvider" in ort.get_available_providers(), reason="has CUDA")
def test_a_gpu_worker_without_cuda_fails_and_says_why(reference, tmp_path):
    with pytest.raises(StartupError, match=r"cannot use CUDA: .*inferpool\[gpu\]") as failure:
        load(tmp_path, "--device", "cuda")
    assert failure.value.code is ExitCode.CUDA_UNAVAILABLE
