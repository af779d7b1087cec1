"""The real models that these tests use, and tiny random ones for the other families."""

import shutil
from pathlib import Path

import huggingface_hub
import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
VOICE = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium"
EXACT = "--precision=fp32"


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
