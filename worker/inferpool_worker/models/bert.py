"""The BERT family: BERT, RoBERTa and XLM-RoBERTa, with the inputs of their usual ONNX exports."""

from typing import Any

import numpy as np

from inferpool_worker.models.blocks import Blocks, Style
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.files import unsupported
from inferpool_worker.models.layers import Layers

MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
_WORDS = "embeddings.word_embeddings"


def first_position(config: dict[str, Any]) -> int:
    """All but the BERTs proper number their positions from just after the padding token's id."""
    return 0 if config["model_type"] in ("bert", "distilbert") else config["pad_token_id"] + 1


def build(config: dict[str, Any], scores: bool, layers: Layers, checkpoint: Checkpoint) -> None:
    """The output is a vector for each token or, with `scores`, the classifier's logits."""
    if (kind := config.get("position_embedding_type", "absolute")) != "absolute":
        raise unsupported(f"position_embedding_type {kind!r} is not supported")
    style = Style(config["num_attention_heads"], config["hidden_act"], config["layer_norm_eps"])
    blocks, graph = Blocks(layers, checkpoint, style), layers.graph
    roots = (root for root in ("bert.", "roberta.") if f"{root}{_WORDS}.weight" in checkpoint)
    root = next(roots, "")
    ids = graph.input("input_ids", np.int64, ["rows", "length"])
    value, attend = _embedded(blocks, root, ids, first_position(config)), blocks.padded_rows(ids)
    for layer in range(config["num_hidden_layers"]):
        path = f"{root}encoder.layer.{layer}"
        parts = (f"{path}.attention.self.{part}" for part in ("query", "key", "value"))
        seen = attend(*(blocks.dense(value, part) for part in parts))
        value = _updated(blocks, value, seen, f"{path}.attention.output")
        inner = blocks.activate(blocks.dense(value, f"{path}.intermediate.dense"))
        value = _updated(blocks, value, inner, f"{path}.output")
    states = blocks.in_rows(value, graph.apply("Shape", ids))
    if scores:
        blocks.output(_classified(blocks, root, states), "logits", "rows", "labels")
    else:
        blocks.output(states, "last_hidden_state", "rows", "length", "width")


def _embedded(blocks: Blocks, root: str, ids: str, first: int) -> str:
    graph, path = blocks.graph, f"{root}embeddings"
    types = graph.input("token_type_ids", np.int64, ["rows", "length"])
    table = blocks.layers.weight(blocks.tensors(f"{path}.position_embeddings")[0][first:])
    positions = graph.apply("Slice", table, graph.integers(0), graph.apply("Shape", ids, start=1))
    words = blocks.lookup(ids, root + _WORDS)
    total = blocks.add(words, blocks.lookup(types, f"{path}.token_type_embeddings"))
    packed = graph.apply("Flatten", blocks.add(total, positions), axis=2)
    return blocks.norm(packed, f"{path}.LayerNorm")


def _updated(blocks: Blocks, value: str, update: str, path: str) -> str:
    total = blocks.add(value, blocks.dense(update, f"{path}.dense"))
    return blocks.norm(total, f"{path}.LayerNorm")


def _classified(blocks: Blocks, root: str, states: str) -> str:
    graph, precision = blocks.graph, blocks.layers.precision
    exact = Layers(graph, "fp32" if precision == "int8" else precision)
    hidden, last = f"{root}pooler.dense", "classifier"
    if "classifier.out_proj.weight" in blocks.checkpoint:
        hidden, last = "classifier.dense", "classifier.out_proj"
    first = graph.apply("Gather", states, graph.constant(np.array(0)), axis=1)
    pooled = graph.apply("Tanh", exact.linear(first, *blocks.tensors(hidden)))
    return exact.linear(pooled, *blocks.tensors(last))
