"""The Llama family: Llama, Mistral, Qwen2 and Qwen3."""

from typing import Any

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.attention import Attention, DecoderShape
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.files import unsupported
from inferpool_worker.models.layers import Layers
from inferpool_worker.models.lora import AdapterInputs, Projections
from inferpool_worker.models.rope import Rope

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")


class LlamaConfig:
    """What config.json says, refused by name where we would compute something else."""

    def __init__(self, config: dict[str, Any], *, takes_pictures: bool = False) -> None:
        self.takes_pictures = takes_pictures
        if config.get("quantization_config"):
            raise unsupported("quantization_config is not supported; use the original checkpoint")
        if config.get("hidden_act", "silu") != "silu":
            raise unsupported(f"hidden_act {config['hidden_act']!r} is not supported")
        for architecture in config.get("architectures") or ():
            if not architecture.endswith("ForCausalLM"):
                raise unsupported(f"the architecture {architecture} is not supported")
        heads = config["num_attention_heads"]
        self.width: int = config["hidden_size"]
        self.shape = DecoderShape(
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=config.get("head_dim") or self.width // heads,
            vocabulary=config["vocab_size"],
            context=config["max_position_embeddings"],
        )
        if self.shape.head_size % 16:
            raise unsupported(f"head_dim {self.shape.head_size} is not a multiple of 16")
        self.epsilon = float(config.get("rms_norm_eps", 1e-6))
        self.tied = bool(config.get("tie_word_embeddings"))
        self.normalises_heads = config["model_type"] == "qwen3"
        self.rope = Rope(config, self.shape.head_size)
        self.windows = [_window(config, layer) for layer in range(self.shape.layers)]
        self.projections = self._projections(config["intermediate_size"])

    def _projections(self, inner: int) -> Projections:
        queries = self.shape.heads * self.shape.head_size
        keys = self.shape.kv_heads * self.shape.head_size
        sizes = {
            "self_attn.q_proj": (queries, self.width),
            "self_attn.k_proj": (keys, self.width),
            "self_attn.v_proj": (keys, self.width),
            "self_attn.o_proj": (self.width, queries),
            "mlp.gate_proj": (inner, self.width),
            "mlp.up_proj": (inner, self.width),
            "mlp.down_proj": (self.width, inner),
        }
        layers = range(self.shape.layers)
        return {f"model.layers.{i}.{name}": size for i in layers for name, size in sizes.items()}


def _window(config: dict[str, Any], layer: int) -> int | None:
    window: int | None = config.get("sliding_window", 4096)
    if config["model_type"] == "mistral":
        return window
    if config["model_type"] == "llama" or not config.get("use_sliding_window"):
        return None
    if kinds := config.get("layer_types"):
        return window if kinds[layer] == "sliding_attention" else None
    return window if layer >= config.get("max_window_layers", 28) else None


class LlamaBuilder:
    """Builds the graph from `input_ids` to the logits of the positions in `wanted`."""

    def __init__(
        self,
        config: LlamaConfig,
        checkpoint: Checkpoint,
        layers: Layers,
        attention: Attention,
        adapters: AdapterInputs,
    ) -> None:
        self._config, self._checkpoint = config, checkpoint
        self._layers, self._graph = layers, layers.graph
        self._attention, self._adapters = attention, adapters

    def build(self) -> None:
        config, graph, layers = self._config, self._graph, self._layers
        table = "model.embed_tokens.weight"
        table_shape = (config.shape.vocabulary, config.width)
        self._adapters.declare(layers)
        ids = graph.input("input_ids", np.int32, ["tokens"])
        residual = layers.embedding(ids, self._checkpoint.read(table, table_shape))
        if config.takes_pictures:
            places = graph.input("replaced", np.int64, ["vectors", 1])
            features = graph.input("features", np.float32, ["vectors", config.width])
            residual = graph.apply(
                "ScatterND", residual, places, graph.cast(features, layers.dtype)
            )
        value = layers.rms_norm(residual, self._gain(0, "input_layernorm"), config.epsilon)
        for layer in range(config.shape.layers):
            update = self._self_attention(layer, value)
            gain = self._gain(layer, "post_attention_layernorm")
            residual, value = layers.add_and_rms_norm(residual, update, gain, config.epsilon)
            update = self._feed_forward(layer, value)
            gain = self._gain(layer + 1, "input_layernorm")
            residual, value = layers.add_and_rms_norm(residual, update, gain, config.epsilon)
        wanted = graph.apply("Gather", value, graph.input("wanted", np.int32, ["answers"]))
        head = self._checkpoint.read(table if config.tied else "lm_head.weight", table_shape)
        logits = graph.cast(layers.linear(wanted, head), np.float32)
        graph.output("logits", np.float32, ["answers", config.shape.vocabulary])
        graph.node("Identity", [logits], ["logits"])
        for name in sorted(self._checkpoint.unread):
            if not name.endswith(("rotary_emb.inv_freq", "lm_head.weight")):
                raise unsupported(f"the checkpoint has a tensor that is not supported: {name}")

    def _gain(self, layer: int, name: str) -> Array:
        """A norm's weights. The final norm counts as the input norm of one more layer."""
        final = layer == self._config.shape.layers
        return self._checkpoint.read(
            "model.norm.weight" if final else f"model.layers.{layer}.{name}.weight"
        )

    def _project(self, layer: int, value: str, *names: str) -> str:
        """The named projections of `value`, side by side, from one matrix product."""
        read, sizes = self._checkpoint.read, self._config.projections
        paths = [f"model.layers.{layer}.{name}" for name in names]
        weight = np.concatenate([read(f"{path}.weight", sizes[path]) for path in paths])
        biased = f"{paths[0]}.bias" in self._checkpoint
        bias = np.concatenate([read(f"{path}.bias") for path in paths]) if biased else None
        result = self._layers.linear(value, weight, bias)
        if not set(paths).intersection(self._adapters.targets):
            return result
        parts = self._graph.split(result, *(sizes[path][0] for path in paths), axis=1)
        adapted = [
            self._adapters.adapt(self._layers, path, value, part)
            for path, part in zip(paths, parts, strict=True)
        ]
        return self._graph.apply("Concat", *adapted, axis=1)

    def _self_attention(self, layer: int, value: str) -> str:
        qkv = self._project(layer, value, *(f"self_attn.{part}_proj" for part in "qkv"))
        if self._config.normalises_heads:
            qkv = self._normalise_heads(layer, qkv)
        seen = self._attention.attend(layer, qkv, self._config.windows[layer])
        return self._project(layer, seen, "self_attn.o_proj")

    def _normalise_heads(self, layer: int, qkv: str) -> str:
        graph, shape, epsilon = self._graph, self._config.shape, self._config.epsilon
        # Split along the last axis: CUDA's kernel for the others cannot be replayed.
        widths = (heads * shape.head_size for heads in (shape.heads, *[shape.kv_heads] * 2))
        *parts, values = graph.split(qkv, *widths, axis=1)
        normalised = []
        for part, norm in zip(parts, ("self_attn.q_norm", "self_attn.k_norm"), strict=True):
            heads = graph.reshape(part, 0, -1, shape.head_size)
            heads = self._layers.rms_norm(heads, self._gain(layer, norm), epsilon)
            normalised.append(graph.reshape(heads, 0, -1))
        return graph.apply("Concat", *normalised, values, axis=1)

    def _feed_forward(self, layer: int, value: str) -> str:
        gate = self._project(layer, value, "mlp.gate_proj")
        up = self._project(layer, value, "mlp.up_proj")
        return self._project(layer, self._layers.swiglu(gate, up), "mlp.down_proj")
