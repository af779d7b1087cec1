"""Rotary position tables, with the scalings that checkpoints use."""

import math
from typing import Any

import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.files import unsupported


def _llama3(frequencies: Array, rope: dict[str, Any]) -> tuple[Array, float]:
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return frequencies * (kept + (1 - kept) / rope["factor"]), 1.0


def _yarn(frequencies: Array, rope: dict[str, Any]) -> tuple[Array, float]:
    if rope.get("mscale") or rope.get("mscale_all_dim"):
        raise unsupported("rope scaling with mscale is not supported")
    pairs = len(frequencies)

    def pair_that_turns(times: float) -> float:
        length = rope["original_max_position_embeddings"]
        return pairs * math.log(length / (times * 2 * math.pi)) / math.log(rope["rope_theta"])

    low = pair_that_turns(rope.get("beta_fast") or 32)
    high = pair_that_turns(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    stretched = np.clip((np.arange(pairs) - low) / max(high - low, 0.001), 0, 1)
    gain = rope.get("attention_factor") or 0.1 * math.log(max(rope["factor"], 1)) + 1
    return frequencies * (1 - stretched + stretched / rope["factor"]), gain


_SCALINGS = {
    "default": lambda frequencies, rope: (frequencies, 1.0),
    "linear": lambda frequencies, rope: (frequencies / rope["factor"], 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
}


class Rope:
    def __init__(self, config: dict[str, Any], head_size: int) -> None:
        rope = {
            "rope_theta": config.get("rope_theta", 10_000),
            "partial_rotary_factor": config.get("partial_rotary_factor", 1),
            "original_max_position_embeddings": config["max_position_embeddings"],
            **(config.get("rope_scaling") or config.get("rope_parameters") or {}),
        }
        kind = rope.get("rope_type") or rope.get("type") or "default"
        if kind not in _SCALINGS:
            raise unsupported(f"rope scaling of the type {kind!r} is not supported")
        if rope["partial_rotary_factor"] not in (1, None):
            raise unsupported("partial_rotary_factor is not supported")
        frequencies = float(rope["rope_theta"]) ** -(np.arange(0, head_size, 2) / head_size)
        self._frequencies, self._gain = _SCALINGS[kind](frequencies, rope)

    def tables(self, positions: int) -> tuple[Array, Array]:
        angles = np.outer(np.arange(positions), self._frequencies)
        return np.cos(angles) * self._gain, np.sin(angles) * self._gain
