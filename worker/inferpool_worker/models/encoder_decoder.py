"""The two graphs of an encoder-decoder model. They are the same on every device.

`engine/source_runner.py` feeds their inputs.
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.attention import DecoderShape, cache_names
from inferpool_worker.models.blocks import MASKED, Blocks, LayerNames, Style
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.graph import Shape
from inferpool_worker.models.layers import Layers


def cross_names(layer: int) -> list[str]:
    """The keys and values that a layer of the decoder reads from the encoder's output."""
    return [f"cross.{layer}.key", f"cross.{layer}.value"]


class EncoderDecoder(ABC):
    """A family describes itself by these attributes and the abstract methods."""

    shape: DecoderShape
    style: Style
    names: LayerNames  # of the decoder's layers
    decoder_layers: str
    decoder_norm: str
    longest_source: int  # in positions of the encoder's output

    @abstractmethod
    def encode(self, blocks: Blocks) -> tuple[str, str]:
        """Declares the inputs. Returns the packed output, and a tensor of its rows and length."""

    @abstractmethod
    def embed(self, blocks: Blocks, ids: str, positions: str) -> str: ...

    @abstractmethod
    def head(self, checkpoint: Checkpoint) -> Array: ...

    def bias_by_distance(self, checkpoint: Checkpoint) -> Array:
        """[distances, heads or 1], added to the decoder's scores. The last is for all beyond."""
        return np.zeros((1, 1))

    def build_encoder(self, layers: Layers, checkpoint: Checkpoint) -> None:
        blocks = Blocks(layers, checkpoint, self.style)
        states, rows = self.encode(blocks)
        blocks.output(blocks.in_rows(states, rows), "states", "rows", "positions", "width")
        for layer in range(self.shape.layers):
            path = f"{self.decoder_layers}.{layer}.{self.names.cross}"
            for name, part in zip(cross_names(layer), self.names.projections[1:3], strict=True):
                projected = blocks.in_rows(blocks.dense(states, f"{path}.{part}"), rows)
                blocks.output(projected, name, "rows", "positions", "inner")

    def build_decoder(self, layers: Layers, checkpoint: Checkpoint) -> None:
        blocks, graph, names = Blocks(layers, checkpoint, self.style), layers.graph, self.names
        attention = _DecoderAttention(blocks, self.shape, self.bias_by_distance(checkpoint))
        value = self.embed(blocks, graph.input("input_ids", np.int32, ["tokens"]), "positions")
        for layer in range(self.shape.layers):
            path = f"{self.decoder_layers}.{layer}"
            value = blocks.self_attention(value, path, names, partial(attention.to_past, layer))
            query, *_, outward = (f"{path}.{names.cross}.{part}" for part in names.projections)
            queries = blocks.dense(blocks.norm(value, f"{path}.{names.cross_norm}"), query)
            value = blocks.add(value, blocks.dense(attention.to_source(layer, queries), outward))
            value = blocks.feed_forward(value, path, names)
        wanted = graph.apply("Gather", value, graph.input("wanted", np.int32, ["answers"]))
        logits = layers.linear(blocks.norm(wanted, self.decoder_norm), self.head(checkpoint))
        blocks.output(logits, "logits", "answers", "vocabulary")


class _DecoderAttention:
    """Tokens are packed. Around attention they are padded: by sequence, then by source."""

    def __init__(self, blocks: Blocks, shape: DecoderShape, by_distance: Array) -> None:
        self._blocks, self._graph, self._shape = blocks, blocks.graph, shape
        graph, self._dtype = blocks.graph, blocks.layers.dtype
        graph.input("positions", np.int32, ["tokens"])
        graph.input("cells", np.int64, ["tokens", 2])  # the block, and the place in it
        graph.input("block_table", np.int32, ["rows", "row_blocks"])
        graph.input("to_rows", np.int32, ["rows", "row_width"])
        graph.input("from_rows", np.int32, ["tokens"])
        graph.input("to_seats", np.int32, ["seats", "seat_width"])
        graph.input("from_seats", np.int32, ["tokens"])
        padding = graph.input("source_bias", np.float32, ["seats", 1, 1, "source_length"])
        self._source_bias = graph.cast(padding, self._dtype)
        self._past_bias = self._bias(by_distance)

    def _bias(self, by_distance: Array) -> str:
        graph = self._graph
        table = np.concatenate([np.full_like(by_distance[:1], MASKED), by_distance])
        distances = graph.input("distances", np.int32, ["rows", "row_width", "row_length"])
        one, lowest, highest = (
            graph.constant(np.array(n, np.int32)) for n in (1, 0, len(by_distance))
        )
        entries = graph.apply("Clip", graph.apply("Add", distances, one), lowest, highest)
        by_head = graph.apply("Gather", self._blocks.layers.weight(table), entries)
        return graph.apply("Transpose", by_head, perm=[0, 3, 1, 2])

    def to_past(self, layer: int, queries: str, *keys_and_values: str) -> str:
        """The cache's input and output share their memory, so only the new cells are written."""
        graph, width = self._graph, self._shape.heads * self._shape.head_size
        histories = []
        for (past, present), new in zip(cache_names(layer), keys_and_values, strict=True):
            graph.input(past, self._dtype, ["blocks", "block", width])
            graph.output(present, self._dtype, ["blocks", "block", width])
            graph.node("ScatterND", [past, "cells", new], [present])
            by_row = graph.apply("Gather", present, "block_table")
            histories.append(graph.reshape(by_row, 0, -1, width))
        keys, values = histories
        rows = graph.apply("Gather", queries, "to_rows")
        seen = self._blocks.attention(rows, keys, values, self._past_bias)
        return graph.apply("Gather", seen, "from_rows")

    def to_source(self, layer: int, queries: str) -> str:
        graph, heads, size = self._graph, self._shape.heads, self._shape.head_size
        shape: Shape = ["seats", heads, "source_length", size]
        keys, values = (graph.input(name, self._dtype, shape) for name in cross_names(layer))
        seats = graph.reshape(graph.apply("Gather", queries, "to_seats"), 0, 0, heads, size)
        seats = graph.apply("Transpose", seats, perm=[0, 2, 1, 3])
        scale = self._blocks.style.scale or size**-0.5
        scores = graph.apply("com.microsoft:FusedMatMul", seats, keys, transB=1, alpha=scale)
        weights = graph.apply("Softmax", graph.apply("Add", scores, self._source_bias))
        seen = graph.apply("Transpose", graph.apply("MatMul", weights, values), perm=[0, 2, 1, 3])
        return graph.apply("Gather", graph.reshape(seen, -1, heads * size), "from_seats")
