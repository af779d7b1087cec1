"""The real models that these tests use, and tiny random ones for the other families."""

import shutil
from pathlib import Path

import huggingface_hub
import torch
import transformers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
VOICE = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium"
EXACT = "--precision=fp32"
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
SEQ2SEQ_SIZES = {"d_model": 32} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()
}


def tiny_vision_config():
    return transformers.Idefics3Config(
        vision_config=SIZES | {"image_size": 64, "patch_size": 8},
        text_config=SIZES | {"model_type": "llama", "vocab_size": 49280, "num_key_value_heads": 1},
        image_token_id=49190,
        pad_token_id=2,
    )


def save_random(model_class, config, folder, tokenizer_of=None, spread=0.2):
    """Every tensor is random, norms and biases too, so that none can be left out unnoticed."""
    torch.manual_seed(0)
    model = model_class(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * spread)
    model.save_pretrained(folder)
    if tokenizer_of:
        tokenizer = huggingface_hub.hf_hub_download(tokenizer_of, "tokenizer.json")
        shutil.copy(tokenizer, Path(folder, "tokenizer.json"))
    return model
