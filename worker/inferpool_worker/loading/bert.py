"""A BERT-like model that embeds or reranks, in safetensors or in ONNX."""

import asyncio
import functools

import onnxruntime as ort

from inferpool import capabilities
from inferpool_worker.encoders.pooling import read_pooling
from inferpool_worker.encoders.text_encoder import TextEncoder
from inferpool_worker.loading.graphs import built_session, precision_of
from inferpool_worker.models import bert
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.runtime import open_session
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings
from inferpool_worker.text.vocabulary import load_tokenizer

_CONCURRENCY = 256
_ONLY_IN_ONNX = ("distilbert", "mpnet")


def recognises(files: ModelFiles) -> bool:
    return files.json("config.json").get("model_type") in (*bert.MODEL_TYPES, *_ONLY_IN_ONNX)


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    config = files.json("config.json")
    (architecture, *_) = config.get("architectures") or ["Model"]
    scores = architecture.endswith("ForSequenceClassification")
    if not (scores or architecture.endswith(("Model", "ForMaskedLM"))):
        raise unsupported(f"the architecture {architecture} is not supported")
    if scores and len(config.get("id2label", ())) != 1:
        raise unsupported("a reranker has one label; other classifiers are not supported")
    pooling, tokenizer = None if scores else read_pooling(files), load_tokenizer(files)
    positions = config["max_position_embeddings"] - bert.first_position(config)
    trained = files.json("sentence_bert_config.json").get("max_seq_length")
    longest = min(filter(None, (positions, trained, settings.max_context)))
    session, padding = _session(files, settings, scores), config.get("pad_token_id") or 0
    encoder = TextEncoder(session, tokenizer, pooling, longest, padding, loop)
    offered = frozenset({capabilities.RERANK if scores else capabilities.EMBEDDING})
    concurrency, size = settings.max_concurrency or _CONCURRENCY, encoder.vocabulary_size
    return Served(offered, concurrency, longest, tokenizer, size, text_encoder=encoder)


def _session(files: ModelFiles, settings: Settings, scores: bool) -> ort.InferenceSession:
    config = files.json("config.json")
    has_tensors = files.has("model.safetensors") or files.has("model.safetensors.index.json")
    if has_tensors and config["model_type"] in bert.MODEL_TYPES:
        build = functools.partial(bert.build, config, scores)
        return built_session(files, settings, "encoder", precision_of(settings), build)
    name = next(filter(files.has, ("model.onnx", "onnx/model.onnx")), None)
    if name is None:
        wanted = "an ONNX export" if has_tensors else "model.safetensors or an ONNX export"
        raise unsupported(f"{files.source} needs {wanted} (model.onnx or onnx/model.onnx)")
    if settings.precision not in ("auto", "fp32"):
        raise unsupported("a model in ONNX runs in its own precision; leave --precision out")
    return open_session(files.onnx_graph(name)[0], settings)
