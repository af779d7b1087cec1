"""From a vector for each token to one for the text, as sentence-transformers' files prescribe."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from inferpool_worker.arrays import Floats
from inferpool_worker.models.files import ModelFiles, unsupported

_MODES: dict[str, Callable[[Floats], Floats]] = {
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(axis=0),
    "mean_tokens": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "lasttoken": lambda states: states[-1],
}
_SHORT_NAMES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}


def unit_length(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


class Pooling(NamedTuple):
    modes: tuple[str, ...] = ("mean_tokens",)
    normalises: bool = True

    def apply(self, states: Floats) -> Floats:
        """`states` is [tokens, width], without padding."""
        vector = np.concatenate([_MODES[mode](states) for mode in self.modes])
        return unit_length(vector) if self.normalises else vector


def read_pooling(files: ModelFiles) -> Pooling:
    modules = {m["type"].rpartition(".")[2]: m["path"] for m in files.json("modules.json")}
    if unknown := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise unsupported(f"the sentence-transformers module {min(unknown)} is not supported")
    config = files.json(f"{modules.get('Pooling', '1_Pooling')}/config.json")
    named = config.get("pooling_mode") or [m for m in _MODES if config.get(f"pooling_mode_{m}")]
    if config and not named:
        raise unsupported("the model's pooling mode is not supported")
    modes = tuple(_SHORT_NAMES.get(m, m) for m in ([named] if isinstance(named, str) else named))
    if unknown := set(modes) - _MODES.keys():
        raise unsupported(f"the pooling mode {min(unknown)} is not supported")
    return Pooling(modes or Pooling().modes, "Normalize" in modules or not modules)
