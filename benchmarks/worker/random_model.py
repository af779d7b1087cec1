"""Writes a Llama with random weights, for timing. Usage: random_model SHAPE FOLDER"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from inferpool_worker.arrays import Array
from inferpool_worker.models.llama import LlamaConfig

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"tiny": (512, 512, 1, 8), "1b": (2048, 8192, 16, 32), "8b": (4096, 14336, 32, 32)}
VOCABULARY = 128256


def _write_tokenizer(folder: Path) -> None:
    """Bytes, and made-up words that only the model says."""
    names = sorted(pre_tokenizers.ByteLevel.alphabet())
    names += (f"Ġw{i}" for i in range(len(names), VOCABULARY - 1))
    tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def write_model(shape: str, folder: Path, vocabulary: int = VOCABULARY) -> LlamaConfig:
    values = dict(zip(_SIZES, SHAPES[shape], strict=True)) | {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_key_value_heads": 8,
        "vocab_size": vocabulary,
        "eos_token_id": vocabulary - 1,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "torch_dtype": "bfloat16",
    }
    config = LlamaConfig(values)
    # Repeated, since billions of random numbers take minutes. A prime length keeps rows distinct.
    noise = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(ml_dtypes.bfloat16)
    sizes: dict[str, tuple[int, ...]] = dict(config.projections)
    sizes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (vocabulary, config.width))
    sizes["model.norm"] = (config.width,)
    for layer in range(config.shape.layers):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            sizes[f"model.layers.{layer}.{norm}"] = (config.width,)

    def weight(number: int, size: tuple[int, ...]) -> Array:
        if len(size) == 1:
            return np.ones(size, noise.dtype)
        return np.resize(np.roll(noise, 7919 * number), size)

    folder.mkdir(parents=True, exist_ok=True)
    files = {f"{name}.weight": f"model-{i:05}.safetensors" for i, name in enumerate(sizes)}
    for number, ((name, file), size) in enumerate(zip(files.items(), sizes.values(), strict=True)):
        save_file({name: weight(number, size)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps(values))
    _write_tokenizer(folder)
    return config


if __name__ == "__main__":
    write_model(sys.argv[1], Path(sys.argv[2]))
