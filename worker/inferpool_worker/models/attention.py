"""Causal attention over a KV cache that is updated in place: the one part that differs by device.

`engine/slot_runner.py` feeds SlotAttention's inputs and `engine/paged_runner.py` PagedAttention's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from inferpool_worker.models.graph import Shape
from inferpool_worker.models.layers import Layers
from inferpool_worker.models.rope import Rope

# The most tokens that one row adds in a step of SlotAttention. Shorter rows are padded to the
# longest, and the padding needs room in the cache and in the rotary tables.
MAX_ROW_TOKENS = 512


@dataclass(frozen=True)
class DecoderShape:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int

    @property
    def kv_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_size


def cache_names(layer: int) -> list[tuple[str, str]]:
    """The (input, output) names of a layer's key cache and value cache."""
    return [(f"past_key_values.{layer}.{k}", f"present.{layer}.{k}") for k in ("key", "value")]


class Attention(ABC):
    cache_type: np.dtype[np.generic]

    def __init__(self, layers: Layers, shape: DecoderShape, rope: Rope) -> None:
        self._graph, self._shape, self._dtype = layers.graph, shape, layers.dtype
        tables = rope.tables(shape.context + MAX_ROW_TOKENS)
        self._rotary = [self._graph.constant(table.astype(self.cache_type)) for table in tables]

    @abstractmethod
    def attend(self, layer: int, qkv: str, window: int | None) -> str:
        """From packed queries, keys and values to what each token sees."""

    def _caches(self, layer: int, shape: Shape) -> tuple[list[str], list[str]]:
        names = cache_names(layer)
        return (
            [self._graph.input(past, self.cache_type, shape) for past, _ in names],
            [self._graph.output(present, self.cache_type, shape) for _, present in names],
        )

    def _options(self, window: int | None) -> dict[str, Any]:
        return {
            "num_heads": self._shape.heads,
            "kv_num_heads": self._shape.kv_heads,
            "do_rotary": 1,
            "local_window_size": window or -1,
        }


class SlotAttention(Attention):
    """Each sequence has a row of the cache. Tokens are padded to rows only around attention."""

    cache_type = np.dtype(np.float32)

    def __init__(self, layers: Layers, shape: DecoderShape, rope: Rope) -> None:
        super().__init__(layers, shape, rope)
        self._graph.input("to_rows", np.int32, ["slots", "width"])
        self._graph.input("from_rows", np.int32, ["tokens"])
        self._graph.input("last_positions", np.int32, ["slots"])
        self._graph.input("new_lengths", np.int32, ["slots"])
        self._graph.input("length_bound", np.int32, [])

    def attend(self, layer: int, qkv: str, window: int | None) -> str:
        graph, shape = self._graph, self._shape
        past, present = self._caches(layer, ["slots", shape.kv_heads, "room", shape.head_size])
        rows, seen = graph.apply("Gather", qkv, "to_rows"), graph.new_name("seen")
        inputs = [rows, "", "", *past, "last_positions", "length_bound", *self._rotary]
        graph.node(
            "com.microsoft:GroupQueryAttention",
            [*inputs, *[""] * 7, "new_lengths"],
            [seen, *present],
            **self._options(window),
        )
        flat = graph.reshape(seen, -1, shape.heads * shape.head_size)
        return graph.apply("Gather", flat, "from_rows")


def paged_cache_type(activations: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """The CUDA kernel works in 16 bits only."""
    return activations if activations.itemsize == 2 else np.dtype(ml_dtypes.bfloat16)


class PagedAttention(Attention):
    """Sequences name their blocks of the cache in a table, and may share them."""

    def __init__(self, layers: Layers, shape: DecoderShape, rope: Rope) -> None:
        self.cache_type = paged_cache_type(layers.dtype)
        super().__init__(layers, shape, rope)
        self._graph.input("row_starts", np.int32, ["rows_and_one"])
        self._graph.input("past_lengths", np.int32, ["rows"])
        self._graph.input("block_table", np.int32, ["rows", "row_blocks"])
        self._graph.input("length_bounds", np.int32, [3])

    def attend(self, layer: int, qkv: str, window: int | None) -> str:
        graph, shape = self._graph, self._shape
        past, present = self._caches(layer, ["blocks", "block", shape.kv_heads, shape.head_size])
        narrowed = self.cache_type != self._dtype
        query, seen = graph.cast(qkv, self.cache_type) if narrowed else qkv, graph.new_name("seen")
        inputs = [query, "", "", *past, "row_starts", "past_lengths", "block_table", *self._rotary]
        graph.node(
            "com.microsoft:PagedAttention",
            [*inputs, *[""] * 6, "length_bounds"],
            [seen, *present],
            **self._options(window),
        )
        return graph.cast(seen, self._dtype) if narrowed else seen
