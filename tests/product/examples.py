"""The files in examples/, as far as this machine can run them."""

import json
import shutil

import numpy as np
from safetensors.numpy import save_file

from tests.support import ROOT

EXAMPLES = ROOT / "examples"
CAN_SPEAK = bool(shutil.which("espeak-ng"))
_NEED_A_CLUSTER = {"vllm.yaml", "sidecar-app.yaml"}


def local_files(folder):
    """In place of the LoRA example's claim, a folder holds two adapters with random weights."""
    for seed, name in enumerate(("legal", "support")):
        _write_adapter(folder / "loras" / name, np.random.default_rng(seed))
    lora = folder / "lora.yaml"
    lora.write_text((EXAMPLES / lora.name).read_text().replace("pvc://loras", "loras"))
    left_out = {*_NEED_A_CLUSTER, lora.name, *([] if CAN_SPEAK else ["voice.yaml"])}
    return [lora, *(file for file in EXAMPLES.glob("*.yaml") if file.name not in left_out)]


def _write_adapter(folder, random, rank=2, width=576):
    folder.mkdir(parents=True)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    layer = "base_model.model.model.layers.0.self_attn.o_proj"
    shapes = {f"{layer}.lora_A.weight": (rank, width), f"{layer}.lora_B.weight": (width, rank)}
    tensors = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
