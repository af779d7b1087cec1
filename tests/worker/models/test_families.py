"""Logits against transformers, and what a load refuses."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from inferpool.errors import ExitCode, StartupError
from tests.worker.client import TOKENS
from tests.worker.tiny import load, prompt_of, tiny_model, tiny_worker, together

FP32 = ("--precision", "fp32")
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
TRAINED = {"original_max_position_embeddings": 512, "rope_theta": 50000.0}
VARIANTS = {
    "llama": {},
    "llama, tied": {"tie_word_embeddings": True},
    "llama, biases": {"attention_bias": True, "mlp_bias": True},
    "llama, bf16 shards": {"dtype": torch.bfloat16, "shard_size": "50KB"},
    "llama, llama3 rope": {"rope_parameters": LLAMA_3 | TRAINED},
    "llama, linear rope": {"rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "mistral": {"sliding_window": None, "head_dim": 32},
    "mistral, window": {"sliding_window": 20},
    "qwen2": {},
    "qwen2, yarn": {"rope_parameters": YARN | TRAINED},
    "qwen2, window": {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1},
    "qwen3": {"head_dim": 32},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(variant, tmp_path):
    reference = tiny_model(tmp_path, variant.split(",")[0], **VARIANTS[variant])
    with tiny_worker(tmp_path, *FP32) as worker:
        assert worker.error(reference, prompt_of(300), whole_prompt=True) < 1e-3
        prompts = [prompt_of(length, length) for length in (1, 7, 40, 530)]
        assert max(together(lambda prompt: worker.error(reference, prompt, 30), prompts)) < 1e-3


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v != ()}))


def edit_weights(folder, edit):
    weights = load_file(folder / "model.safetensors")
    edit(weights)
    save_file(weights, folder / "model.safetensors")


def test_rope_scaling_as_older_configs_write_it(tmp_path):
    reference = tiny_model(tmp_path, rope_parameters=LLAMA_3 | TRAINED)
    scaling = LLAMA_3 | {"original_max_position_embeddings": 512}
    edit_config(tmp_path, rope_parameters=(), rope_scaling=scaling, rope_theta=50000.0)
    with tiny_worker(tmp_path, *FP32) as worker:
        assert worker.error(reference, prompt_of(200)) < 1e-3


def test_int8_is_close_and_the_same_in_any_batch(tmp_path):
    reference = tiny_model(tmp_path, attention_bias=True)
    with tiny_worker(tmp_path) as worker:
        assert 1e-3 < worker.error(reference, prompt_of(50)) < 0.15
        prompts = [prompt_of(5 + i, i) for i in range(6)]
        batched = together(lambda prompt: worker.continuation(prompt, 3), prompts)
        assert batched == [worker.continuation(prompt, 3) for prompt in prompts]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba"}, "'mamba' is not supported"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"hidden_size": ()}, "hidden_size"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "not supported: model.layers.1"),
        ({"intermediate_size": 128}, "the config says"),
    ],
)
def test_what_is_not_implemented_fails_the_load_by_name(changes, named, tmp_path):
    tiny_model(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(StartupError, match=named) as failure:
        load(tmp_path)
    assert failure.value.code is ExitCode.MODEL_UNSUPPORTED


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_logits_that_are_not_finite_fail_only_their_request(precision, tmp_path):
    tiny_model(tmp_path)
    edit_weights(tmp_path, lambda weights: weights["model.embed_tokens.weight"][9].fill(np.nan))
    with tiny_worker(tmp_path, "--precision", precision) as worker:
        before = worker.continuation([1, 2], 4)
        assert worker.refusal(TOKENS, 500, input_token_ids=[9] * 40)["code"] == "non_finite_logits"
        assert worker.continuation([1, 2], 4) == before


def test_a_graph_is_converted_once_and_again_when_the_weights_change(tmp_path):
    folder, graphs = tmp_path / "model", tmp_path / "home/inferpool/graphs"
    tiny_model(folder)
    together(lambda _: load(folder), range(3))
    assert len(list(graphs.glob("*/model.onnx"))) == 1
    reference = tiny_model(folder, initializer_range=0.1)
    with tiny_worker(folder) as worker:
        assert worker.error(reference, prompt_of(20)) < 0.15
    assert len(list(graphs.glob("*/model.onnx"))) == 2


def test_the_context_is_what_fits(tmp_path):
    tiny_model(tmp_path)
    assert load(tmp_path, "--kv-cache-mib", 1)[1].context == 1024
    with pytest.raises(StartupError, match="too short a context") as failure:
        load(tmp_path, "--kv-cache-mib", 1, "--max-context", 2048)
    assert failure.value.code is ExitCode.OUT_OF_MEMORY


def test_a_declared_capability_must_be_real(tmp_path):
    tiny_model(tmp_path)
    _, served = load(tmp_path, "--capability", "chat", "--capability", "long_context")
    assert served.capabilities == {"chat", "long_context"}
    with pytest.raises(StartupError, match="lacks the capability image_input") as failure:
        load(tmp_path, "--capability", "image_input")
    assert failure.value.code is ExitCode.CAPABILITY_MISSING
