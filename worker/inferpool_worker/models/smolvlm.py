"""SmolVLM and Idefics3: a SigLIP encoder whose output takes the place of a Llama's tokens."""

from pathlib import Path
from typing import Any

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.blocks import Blocks, LayerNames, Style
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.layers import Layers

_ROOT, _TEXT_ROOT = "model.vision_model", "model.text_model."
_NAMES = LayerNames("layer_norm1", "self_attn", "layer_norm2", ("mlp.fc1",), "mlp.fc2")


class TextHalf(Checkpoint):
    """The language model's tensors, under the names that a Llama of its own has."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(paths)
        self.unread = {name for name in self.unread if name.startswith(_TEXT_ROOT)}

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name.replace("model.", _TEXT_ROOT, 1))

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        return super().read(name.replace("model.", _TEXT_ROOT, 1), shape)


def vision_config(config: dict[str, Any]) -> dict[str, Any]:
    """With the values that transformers assumes where config.json is silent."""
    assumed = {
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
        "image_size": 224,
        "patch_size": 32,
        "hidden_act": "gelu_pytorch_tanh",
        "layer_norm_eps": 1e-6,
        "scale_factor": config.get("scale_factor", 2),
    }
    return assumed | dict(config["vision_config"])


def _in_squares(blocks: Blocks, value: str, side: int, square: int, width: int) -> str:
    """Joins the vectors of each square of a side x side grid into one, row by row."""
    graph, across = blocks.graph, side // square
    grid = graph.reshape(value, -1, square, across, square * width)
    squares = graph.apply("Transpose", grid, perm=[0, 2, 1, 3])
    return graph.reshape(squares, -1, square * square * width)


def build_vision(config: dict[str, Any], layers: Layers, checkpoint: Checkpoint) -> None:
    """From normalised tiles to the features of each. `config` is from `vision_config`."""
    style = Style(config["num_attention_heads"], config["hidden_act"], config["layer_norm_eps"])
    blocks, graph = Blocks(layers, checkpoint, style), layers.graph
    exact = Layers(graph, "fp32" if layers.precision == "int8" else layers.precision)
    side, patch = config["image_size"], config["patch_size"]
    pixels = graph.cast(graph.input("pixels", np.float32, ["tiles", side, side, 3]), layers.dtype)
    kernel, bias = blocks.tensors(f"{_ROOT}.embeddings.patch_embedding")
    width, patches = len(kernel), _in_squares(blocks, pixels, side, patch, 3)
    value = exact.linear(patches, kernel.transpose(0, 2, 3, 1).reshape(width, -1), bias)
    positions = blocks.tensors(f"{_ROOT}.embeddings.position_embedding")[0]
    value = blocks.add(graph.reshape(value, -1, *positions.shape), layers.weight(positions))
    attend = blocks.among_rows(graph.apply("Shape", value, end=2))
    value, count = graph.reshape(value, -1, width), config["num_hidden_layers"]
    value = blocks.encoder(value, f"{_ROOT}.encoder.layers", count, _NAMES, attend)
    value = blocks.norm(value, f"{_ROOT}.post_layernorm")
    joined = _in_squares(blocks, value, side // patch, config["scale_factor"], width)
    features = exact.linear(joined, *blocks.tensors("model.connector.modality_projection.proj"))
    blocks.output(features, "features", "vectors", "width")
