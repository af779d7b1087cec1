"""Whisper and M2M100 (which NLLB is), whose layers are alike."""

from typing import Any

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.blocks import Attend, Blocks, LayerNames, Style
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.encoder_decoder import EncoderDecoder
from inferpool_worker.models.files import unsupported


class _Alike(EncoderDecoder):
    decoder_layers, decoder_norm = "model.decoder.layers", "model.decoder.layer_norm"
    names = LayerNames(
        attention_norm="self_attn_layer_norm",
        attention="self_attn",
        feed_forward_norm="final_layer_norm",
        inner=("fc1",),
        outer="fc2",
        cross_norm="encoder_attn_layer_norm",
        cross="encoder_attn",
    )

    def __init__(self, config: dict[str, Any], longest_source: int, context: int) -> None:
        self._config, heads = config, config["decoder_attention_heads"]
        if config["encoder_attention_heads"] != heads:
            raise unsupported("the encoder and the decoder must have as many attention heads")
        self.style, self.longest_source = (
            Style(heads, config["activation_function"]),
            longest_source,
        )
        layers, size = config["decoder_layers"], config["d_model"] // heads
        self.shape = DecoderShape(layers, heads, heads, size, config["vocab_size"], context)

    def _table(self, checkpoint: Checkpoint, *preferred: str) -> Array:
        """A checkpoint keeps tied tensors under any one of their names."""
        tied = ("model.shared", "model.decoder.embed_tokens", "model.encoder.embed_tokens")
        names = [f"{path}.weight" for path in (*preferred, *tied, "lm_head")]
        return checkpoint.read(next((name for name in names if name in checkpoint), names[0]))

    def head(self, checkpoint: Checkpoint) -> Array:
        return self._table(checkpoint, "lm_head", "proj_out")

    def _encoded(self, blocks: Blocks, embedded: str, attend: Attend) -> str:
        value, count = (
            blocks.graph.apply("Flatten", embedded, axis=2),
            self._config["encoder_layers"],
        )
        value = blocks.encoder(value, "model.encoder.layers", count, self.names, attend)
        return blocks.norm(value, "model.encoder.layer_norm")


class Whisper(_Alike):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, config["max_source_positions"], config["max_target_positions"])
        self.spectrogram = (config["num_mel_bins"], 2 * self.longest_source)

    def encode(self, blocks: Blocks) -> tuple[str, str]:
        graph, layers = blocks.graph, blocks.layers
        value = graph.input("spectrogram", np.float32, ["rows", *self.spectrogram])
        value = graph.cast(value, layers.dtype)
        for stride in (1, 2):
            tensors = blocks.tensors(f"model.encoder.conv{stride}")
            weights = [layers.weight(tensor) for tensor in tensors if tensor is not None]
            value = graph.apply("Conv", value, *weights, pads=[1, 1], strides=[stride])
            value = graph.apply("Gelu", value)
        positions = layers.weight(blocks.tensors("model.encoder.embed_positions")[0])
        value = blocks.add(graph.apply("Transpose", value, perm=[0, 2, 1]), positions)
        rows = graph.apply("Shape", value, end=2)
        return self._encoded(blocks, value, blocks.among_rows(rows)), rows

    def embed(self, blocks: Blocks, ids: str, positions: str) -> str:
        words = blocks.layers.embedding(ids, self._table(blocks.checkpoint))
        return blocks.add(words, blocks.lookup(positions, "model.decoder.embed_positions"))


class M2M100(_Alike):
    def __init__(self, config: dict[str, Any]) -> None:
        longest = config["max_position_embeddings"]
        super().__init__(config, longest, longest)

    def _sinusoids(self) -> Array:
        """From the first position, which is the one after the padding token's id."""
        half, first = self._config["d_model"] // 2, self._config["pad_token_id"] + 1
        rates = np.exp(np.arange(half) * -np.log(10_000) / (half - 1))
        angles = np.arange(first, first + self.longest_source)[:, None] * rates
        return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)

    def _words(self, blocks: Blocks, ids: str) -> str:
        scale = self._config["d_model"] ** 0.5 if self._config.get("scale_embedding", True) else 1
        words = blocks.layers.embedding(ids, self._table(blocks.checkpoint))
        return blocks.graph.apply("Mul", words, blocks.layers.weight(np.array(scale)))

    def encode(self, blocks: Blocks) -> tuple[str, str]:
        graph, table = blocks.graph, blocks.layers.weight(self._sinusoids())
        ids = graph.input("input_ids", np.int64, ["rows", "length"])
        positions = graph.apply(
            "Slice", table, graph.integers(0), graph.apply("Shape", ids, start=1)
        )
        value = blocks.add(self._words(blocks, ids), positions)
        return self._encoded(blocks, value, blocks.padded_rows(ids)), graph.apply("Shape", ids)

    def embed(self, blocks: Blocks, ids: str, positions: str) -> str:
        table = self._sinusoids().astype(blocks.layers.dtype)
        return blocks.add(self._words(blocks, ids), blocks.layers.embedding(positions, table))
