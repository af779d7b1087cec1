"""A BERT-like embedding model in ONNX."""

import asyncio

from inferpool import capabilities
from inferpool_worker.encoders.embedder import Embedder
from inferpool_worker.encoders.pooling import read_pooling
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.runtime import open_session
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings
from inferpool_worker.text.vocabulary import load_tokenizer

_CONCURRENCY = 256
# The RoBERTa types number their positions from just after the padding token's id.
_RESERVED_POSITIONS = {"bert": 0, "distilbert": 0, "mpnet": 2, "roberta": 2, "xlm-roberta": 2}


def recognises(files: ModelFiles) -> bool:
    return files.json("config.json").get("model_type") in _RESERVED_POSITIONS


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    if settings.precision not in ("auto", "fp32"):
        raise unsupported("a model in ONNX runs in its own precision; leave --precision out")
    config, pooling = files.json("config.json"), read_pooling(files)
    for architecture in config.get("architectures") or ():
        if not architecture.endswith(("Model", "ForMaskedLM")):
            raise unsupported(f"the architecture {architecture} is not supported")
    tokenizer = load_tokenizer(files)
    path, _ = files.onnx_graph("model.onnx" if files.has("model.onnx") else "onnx/model.onnx")
    positions = config["max_position_embeddings"] - _RESERVED_POSITIONS[config["model_type"]]
    trained = files.json("sentence_bert_config.json").get("max_seq_length")
    longest = min(filter(None, (positions, trained, settings.max_context)))
    session = open_session(path, settings)
    embedder = Embedder(session, tokenizer, pooling, longest, config.get("pad_token_id") or 0, loop)
    concurrency = settings.max_concurrency or _CONCURRENCY
    offered, size = frozenset({capabilities.EMBEDDING}), tokenizer.get_vocab_size()
    return Served(offered, concurrency, longest, tokenizer, size, embedder=embedder)
