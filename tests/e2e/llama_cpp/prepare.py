"""Makes the build context of the Dockerfile beside it.

python prepare.py PREFIX CONTEXT     PREFIX is a conda environment with the package llama.cpp
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  teaches numpy the checkpoint's bfloat16
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0


def copy_server(prefix, target):
    server = prefix / "bin/llama-server"
    linked = subprocess.check_output(["ldd", server], text=True)
    target.mkdir(parents=True, exist_ok=True)
    for file in (server, *re.findall(rf"=> ({re.escape(str(prefix))}\S+)", linked)):
        shutil.copy(file, target)


def add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=config["vocab_size"]).add_to_gguf(writer)


def interleaved(weight, heads):
    """llama.cpp rotates neighbouring rows together; the checkpoint pairs a head's two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def write_model(target):
    folder = Path(snapshot_download(REPO, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(folder / "model.safetensors").items():
        weight, theirs = stored.astype("float32"), names.get_name(name, try_suffixes=[".weight"])
        if count := heads.get(name.split(".")[-2]):
            weight = interleaved(weight, count)
        if weight.ndim == 1:
            writer.add_tensor(theirs, weight)
        else:
            writer.add_tensor(theirs, gguf.quantize(weight, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    prefix, context = (Path(argument).resolve() for argument in sys.argv[1:])
    copy_server(prefix, context / "server")
    write_model(context / "model.gguf")
    shutil.copy(Path(__file__).with_name("Dockerfile"), context)
