"""Tensors in safetensors files, read one at a time."""

from pathlib import Path

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
from safetensors import SafetensorError, safe_open

from inferpool_worker.arrays import Array
from inferpool_worker.models.files import ModelFiles, unsupported


def weight_files(files: ModelFiles) -> list[Path]:
    shards = files.json("model.safetensors.index.json").get("weight_map", {}).values()
    return [files.require(name) for name in sorted(set(shards)) or ["model.safetensors"]]


class Checkpoint:
    def __init__(self, paths: list[Path]) -> None:
        self._homes: dict[str, Path] = {}
        for path in paths:
            try:
                with safe_open(path, "np") as shard:
                    self._homes |= dict.fromkeys(shard.keys(), path)
            except SafetensorError as error:
                raise unsupported(f"{path.name} is damaged: {error}") from error
        self.unread = set(self._homes)

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        if name not in self._homes:
            raise unsupported(f"the checkpoint has no tensor {name}")
        self.unread.discard(name)
        # Opened for each tensor, so that the pages already read do not pile up in this process.
        with safe_open(self._homes[name], "np") as shard:
            tensor: Array = shard.get_tensor(name)
        if shape is not None and tensor.shape != shape:
            raise unsupported(f"{name} has the shape {tensor.shape}, but the config says {shape}")
        return tensor
