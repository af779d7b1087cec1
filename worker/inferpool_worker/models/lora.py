"""LoRA adapters in PEFT's format.

The graph takes each projection's matrices as inputs. The adapters of one batch stand side by side
in them, and a mask lets each token through the columns of its own adapter only.
"""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.layers import Layers

MASK_INPUT = "adapter_mask"
_TENSOR_NAME = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
_NOT_IMPLEMENTED = (
    "use_dora",
    "lora_bias",
    "modules_to_save",
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "target_parameters",
    "use_qalora",
)

# Projection name -> (outputs, inputs)
Projections = dict[str, tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Adapter:
    name: str
    digest: str
    rank: int
    matrices: dict[str, tuple[Floats, Floats]]  # down [inputs, rank] and up [rank, outputs]


def _scale(config: dict[str, Any], projection: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    special = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", projection))
    alpha = next(special, config.get("lora_alpha", 8))
    return float(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))


def load_adapter(name: str, files: ModelFiles, projections: Projections) -> Adapter:
    files.require("adapter_config.json")
    config = files.json("adapter_config.json")
    if config.get("peft_type") != "LORA":
        raise unsupported(f"adapter {name}: peft_type {config.get('peft_type')} is not LORA")
    for feature in _NOT_IMPLEMENTED:
        if config.get(feature):
            raise unsupported(f"adapter {name}: {feature} is not supported")
    checkpoint = Checkpoint([files.require("adapter_model.safetensors")])
    matrices, digest = {}, hashlib.sha256()
    while checkpoint.unread:
        tensor = min(checkpoint.unread)
        match = _TENSOR_NAME.fullmatch(tensor)
        if not match or match[1] not in projections:
            raise unsupported(f"adapter {name}: {tensor} is not a projection of this model")
        down, up = (
            checkpoint.read(f"base_model.model.{match[1]}.lora_{part}.weight").astype(np.float32).T
            for part in "AB"
        )
        if (up.shape[1], down.shape[0]) != projections[match[1]]:
            raise unsupported(f"adapter {name} was made for another model: {tensor} does not fit")
        up = up * _scale(config, match[1], len(up))
        matrices[match[1]] = (down, up)
        digest.update(match[1].encode() + down.tobytes() + up.tobytes())
    rank = max((len(up) for _, up in matrices.values()), default=1)
    return Adapter(name, digest.hexdigest(), rank, matrices)


class AdapterInputs:
    """The graph inputs for a worker's adapters: how they are wired, and what they are fed."""

    def __init__(self, adapters: Sequence[Adapter], projections: Projections) -> None:
        self.adapters = adapters
        self._projections = projections
        self.targets = sorted({name for adapter in adapters for name in adapter.matrices})

    def declare(self, layers: Layers) -> None:
        if self.targets:
            layers.graph.input(MASK_INPUT, layers.dtype, ["tokens", "rank"])

    def adapt(self, layers: Layers, projection: str, value: str, result: str) -> str:
        """`result`, which `projection` made from `value`, with the adapters' share added."""
        if projection not in self.targets:
            return result
        graph, (outputs, inputs) = layers.graph, self._projections[projection]
        down = graph.input(f"{projection}.down", layers.dtype, [inputs, "rank"])
        up = graph.input(f"{projection}.up", layers.dtype, ["rank", outputs])
        own = graph.apply("Mul", graph.apply("MatMul", value, down), MASK_INPUT)
        return graph.apply("Add", result, graph.apply("MatMul", own, up))

    def stacked(self, active: Sequence[Adapter]) -> dict[str, Array]:
        """The matrices for a batch. Column 0 is spare, so that none is ever empty."""
        feeds, rank = {}, 1 + sum(adapter.rank for adapter in active)
        for projection in self.targets:
            outputs, inputs = self._projections[projection]
            downs = feeds[f"{projection}.down"] = np.zeros((inputs, rank), np.float32)
            ups = feeds[f"{projection}.up"] = np.zeros((rank, outputs), np.float32)
            start = 1
            for adapter in active:
                if projection in adapter.matrices:
                    down, up = adapter.matrices[projection]
                    downs[:, start : start + len(up)], ups[start : start + len(up)] = down, up
                start += adapter.rank
        return feeds

    @staticmethod
    def mask(active: Sequence[Adapter], rows: Sequence[tuple[Adapter | None, int]]) -> Array:
        """For rows given as (adapter, number of tokens)."""
        owners = np.repeat(np.arange(-1, len(active)), [1, *(a.rank for a in active)])
        chosen = [active.index(adapter) if adapter else -1 for adapter, _ in rows]
        mask: Array = np.repeat(chosen, [count for _, count in rows])[:, None] == owners
        return mask
