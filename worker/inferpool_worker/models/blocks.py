"""The parts of a transformer layer, built from a checkpoint's tensors by their paths."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.files import unsupported
from inferpool_worker.models.layers import Layers

MASKED = -30_000.0  # added to a score, it leaves no weight; and it fits in 16 bits

_TANH_GELU = ("Gelu", {"approximate": "tanh"})
_ACTIVATIONS = {
    "relu": ("Relu", {}),
    "gelu": ("Gelu", {}),
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
}

# From packed queries, keys and values to what each token sees.
Attend = Callable[[str, str, str], str]


class LayerNames(NamedTuple):
    """Where a family keeps the tensors of a layer that normalises before each step."""

    attention_norm: str
    attention: str
    feed_forward_norm: str
    inner: tuple[str, ...]  # two for a gated activation
    outer: str
    cross_norm: str = ""
    cross: str = ""
    projections: tuple[str, ...] = ("q_proj", "k_proj", "v_proj", "out_proj")


@dataclass(frozen=True)
class Style:
    heads: int
    activation: str
    epsilon: float = 1e-5
    rms_norm: bool = False
    scale: float | None = None  # of attention scores; by default one over the root of a head's size


class Blocks:
    def __init__(self, layers: Layers, checkpoint: Checkpoint, style: Style) -> None:
        if style.activation not in _ACTIVATIONS:
            raise unsupported(f"the activation {style.activation!r} is not supported")
        self.layers, self.graph, self.checkpoint = layers, layers.graph, checkpoint
        self.style = style

    def tensors(self, path: str) -> tuple[Array, Array | None]:
        read, bias = self.checkpoint.read, f"{path}.bias"
        return read(f"{path}.weight"), read(bias) if bias in self.checkpoint else None

    def dense(self, value: str, path: str) -> str:
        return self.layers.linear(value, *self.tensors(path))

    def lookup(self, ids: str, path: str) -> str:
        return self.layers.embedding(ids, self.checkpoint.read(f"{path}.weight"))

    def add(self, first: str, second: str) -> str:
        return self.graph.apply("Add", first, second)

    def norm(self, value: str, path: str) -> str:
        gain, bias = self.tensors(path)
        if self.style.rms_norm:
            return self.layers.rms_norm(value, gain, self.style.epsilon)
        weights = [self.layers.weight(tensor) for tensor in (gain, bias) if tensor is not None]
        return self.graph.apply("LayerNormalization", value, *weights, epsilon=self.style.epsilon)

    def activate(self, value: str) -> str:
        operator, options = _ACTIVATIONS[self.style.activation]
        return self.graph.apply(operator, value, **options)

    def attention(self, queries: str, keys: str, values: str, bias: str = "") -> str:
        """Queries are [rows, tokens, width], and the result is packed."""
        scale = {} if self.style.scale is None else {"scale": self.style.scale}
        inputs = (queries, keys, values, "", "", bias) if bias else (queries, keys, values)
        seen = self.graph.apply(
            "com.microsoft:MultiHeadAttention", *inputs, num_heads=self.style.heads, **scale
        )
        return self.graph.apply("Flatten", seen, axis=2)

    def among_rows(self, rows_and_length: str, bias: str = "") -> Attend:
        """Each token sees its whole row. `rows_and_length` is a tensor of those two numbers."""

        def attend(*packed: str) -> str:
            queries, keys, values = (self.in_rows(part, rows_and_length) for part in packed)
            return self.attention(queries, keys, values, bias)

        return attend

    def padded_rows(self, ids: str, bias: str = "") -> Attend:
        """For `ids` of [rows, length]. Declares `attention_mask`, which is 0 over the padding."""
        graph, dtype = self.graph, self.layers.dtype
        mask = graph.input("attention_mask", np.int64, ["rows", "length"])
        by_key = graph.apply("Gather", graph.constant(np.array([MASKED, 0], dtype)), mask)
        by_key = graph.reshape(by_key, 0, 1, 1, -1)
        shape = graph.apply("Shape", ids)
        if not bias:
            by_query = graph.apply("Shape", ids, start=1), graph.integers(1)
            square = graph.apply("Expand", by_key, graph.apply("Concat", *by_query, axis=0))
            return self.among_rows(shape, square)
        return self.among_rows(shape, self.add(bias, by_key))

    def self_attention(self, value: str, path: str, names: LayerNames, attend: Attend) -> str:
        normalised = self.norm(value, f"{path}.{names.attention_norm}")
        *inward, outward = (f"{path}.{names.attention}.{name}" for name in names.projections)
        seen = attend(*(self.dense(normalised, projection) for projection in inward))
        return self.add(value, self.dense(seen, outward))

    def feed_forward(self, value: str, path: str, names: LayerNames) -> str:
        normalised = self.norm(value, f"{path}.{names.feed_forward_norm}")
        inner, *gated = (self.dense(normalised, f"{path}.{name}") for name in names.inner)
        inner = self.activate(inner)
        if gated:
            inner = self.graph.apply("Mul", inner, *gated)
        return self.add(value, self.dense(inner, f"{path}.{names.outer}"))

    def encoder(self, value: str, path: str, count: int, names: LayerNames, attend: Attend) -> str:
        for layer in range(count):
            value = self.self_attention(value, f"{path}.{layer}", names, attend)
            value = self.feed_forward(value, f"{path}.{layer}", names)
        return value

    def in_rows(self, value: str, rows_and_length: str) -> str:
        shape = self.graph.apply("Concat", rows_and_length, self.graph.integers(-1), axis=0)
        return self.graph.apply("Reshape", value, shape)

    def output(self, value: str, name: str, *shape: str) -> None:
        result = self.graph.output(name, np.float32, shape)
        self.graph.node("Identity", [self.graph.cast(value, np.float32)], [result])
