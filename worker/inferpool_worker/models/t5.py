"""The T5 family: T5, T5 1.1, Flan-T5 and mT5."""

from typing import Any

import numpy as np

from inferpool_worker.arrays import Array, Ids
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.blocks import Blocks, LayerNames, Style
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.encoder_decoder import EncoderDecoder

_BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"


def _buckets(distances: Ids, count: int, farthest: int) -> Ids:
    """Half the buckets hold one distance each, and the rest grow geometrically."""
    exact = count // 2
    ratios = np.maximum(distances, exact).astype(np.float32) / exact
    growing = np.log(ratios) / np.float32(np.log(farthest / exact)) * (count - exact)
    buckets: Ids = np.minimum(distances, exact) + growing.astype(np.int64)
    return buckets.clip(max=count - 1)


class T5(EncoderDecoder):
    decoder_layers, decoder_norm = "decoder.block", "decoder.final_layer_norm"

    def __init__(self, config: dict[str, Any]) -> None:
        self._config, heads = config, config["num_heads"]
        kind = config.get("feed_forward_proj", "relu")
        self._inner = ("wi_0", "wi_1") if kind.startswith("gated-") else ("wi",)
        activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self.style = Style(heads, activation, config["layer_norm_epsilon"], True, scale=1.0)
        self.names = self._names(feed_forward=2)
        self.longest_source = config.get("n_positions", 512)
        self.shape = DecoderShape(
            layers=config.get("num_decoder_layers") or config["num_layers"],
            heads=heads,
            kv_heads=heads,
            head_size=config["d_kv"],
            vocabulary=config["vocab_size"],
            context=self.longest_source,
        )
        self._farthest = config.get("relative_attention_max_distance", 128)

    def _names(self, feed_forward: int) -> LayerNames:
        dense = f"layer.{feed_forward}.DenseReluDense"
        return LayerNames(
            attention_norm="layer.0.layer_norm",
            attention="layer.0.SelfAttention",
            feed_forward_norm=f"layer.{feed_forward}.layer_norm",
            inner=tuple(f"{dense}.{name}" for name in self._inner),
            outer=f"{dense}.wo",
            cross_norm="layer.1.layer_norm",
            cross="layer.1.EncDecAttention",
            projections=("q", "k", "v", "o"),
        )

    def encode(self, blocks: Blocks) -> tuple[str, str]:
        graph, count = blocks.graph, self._config["num_layers"]
        ids = graph.input("input_ids", np.int64, ["rows", "length"])
        value = blocks.lookup(graph.reshape(ids, -1), "shared")
        attend = blocks.padded_rows(ids, self._encoder_bias(blocks, ids))
        value = blocks.encoder(value, "encoder.block", count, self._names(feed_forward=1), attend)
        return blocks.norm(value, "encoder.final_layer_norm"), graph.apply("Shape", ids)

    def _encoder_bias(self, blocks: Blocks, ids: str) -> str:
        graph, table = blocks.graph, blocks.checkpoint.read(f"encoder.{_BIAS}")
        positions, half = np.arange(self.longest_source), len(table) // 2
        ahead = positions - positions[:, None]
        buckets = _buckets(np.abs(ahead), half, self._farthest) + half * (ahead > 0)
        whole = blocks.layers.weight(table.T[None, :, buckets])
        ends = graph.apply("Concat", *[graph.apply("Shape", ids, start=1)] * 2, axis=0)
        return graph.apply("Slice", whole, graph.integers(0, 0), ends, graph.integers(2, 3))

    def embed(self, blocks: Blocks, ids: str, positions: str) -> str:
        return blocks.lookup(ids, "shared")

    def bias_by_distance(self, checkpoint: Checkpoint) -> Array:
        table = checkpoint.read(f"decoder.{_BIAS}")
        return table[_buckets(np.arange(self._farthest + 1), len(table), self._farthest)]

    def head(self, checkpoint: Checkpoint) -> Array:
        name = "lm_head.weight" if "lm_head.weight" in checkpoint else "shared.weight"
        config, weight = self._config, checkpoint.read(name).astype(np.float32)
        scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
        return weight * np.float32(config["d_model"] ** -0.5 if scaled else 1)
