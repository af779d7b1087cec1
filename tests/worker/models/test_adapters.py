"""LoRA against peft."""

import copy
import json

import peft
import pytest
import torch

from inferpool.errors import StartupError
from tests.worker.client import LEGACY
from tests.worker.tiny import load, prompt_of, tiny_model, tiny_worker, together

ADAPTERS = {
    "legal": {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"]},
    "wide": {
        "r": 8,
        "target_modules": "all-linear",
        "use_rslora": True,
        "rank_pattern": {"up_proj": 2},
        "alpha_pattern": {"o_proj": 3},
    },
}


def write_adapters(base, folder):
    """The reference models by served name, and the flags that serve them."""
    references, flags = {"chat": base}, []
    for name, config in ADAPTERS.items():
        settings = peft.LoraConfig(init_lora_weights=False, **config)
        torch.manual_seed(len(name))
        references[name] = peft.get_peft_model(copy.deepcopy(base), settings).eval()
        references[name].save_pretrained(folder / name)
        flags += ["--adapter", f"{name}={folder / name}"]
    return references, flags


@pytest.fixture
def adapted(tmp_path):
    return write_adapters(tiny_model(tmp_path), tmp_path)


def test_different_adapters_in_one_batch_match_peft(adapted, tmp_path):
    references, flags = adapted
    with tiny_worker(tmp_path, "--precision", "fp32", *flags) as worker:
        assert [m["id"] for m in worker.http.get("/v1/models").json()["data"]] == list(references)

        def error(name):
            return worker.error(references[name], prompt_of(40), 40, model=name)

        assert max(together(error, [*references] * 2)) < 1e-3
        assert worker.error(references["chat"], prompt_of(40), model="legal") > 0.1
        assert worker.error(references["wide"], prompt_of(9), lora_config={"task_id": 1}) < 1e-3


def test_a_prompt_under_one_adapter_is_not_cached_for_another(adapted, tmp_path):
    with tiny_worker(tmp_path, *adapted[1]) as worker:
        prompt = prompt_of(50)
        found = [worker.cached_tokens(prompt, model=m) for m in ("legal", "wide", "chat", "legal")]
        assert found == [0, 0, 0, 49]
        assert worker.cached_tokens(prompt, adapter="wide") == 49
        assert worker.refusal(LEGACY, adapter="other")["param"] == "adapter"


def test_the_pool_may_name_a_default_adapter(adapted, tmp_path):
    references, flags = adapted
    flags += ["--defaults", '{"adapter": "legal"}', "--precision", "fp32"]
    with tiny_worker(tmp_path, *flags) as worker:
        assert worker.error(references["legal"], prompt_of(9)) < 1e-3


def test_an_adapter_that_we_would_compute_wrongly_fails_the_load(adapted, tmp_path):
    path = tmp_path / "legal/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"use_dora": True}))
    with pytest.raises(StartupError, match="adapter legal: use_dora"):
        load(tmp_path, *adapted[1])
    tiny_model(tmp_path / "other", hidden_size=32)
    with pytest.raises(StartupError, match="adapter wide was made for another model"):
        load(tmp_path / "other", "--adapter", f"wide={tmp_path / 'wide'}")
