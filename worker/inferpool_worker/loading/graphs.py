"""From safetensors to a session, for the graphs that are not a Llama's."""

from collections.abc import Callable

import onnxruntime as ort

from inferpool.errors import StartupError
from inferpool_worker.models.checkpoint import Checkpoint, weight_files
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.graph_cache import cached_graph
from inferpool_worker.models.layers import Layers
from inferpool_worker.models.runtime import open_session
from inferpool_worker.settings import Precision, Settings


def precision_of(settings: Settings, on_cuda: Precision = "fp16") -> Precision:
    on_cpu = settings.device == "cpu"
    if settings.precision == "auto":
        return "int8" if on_cpu else on_cuda
    if settings.precision not in ("fp32", "int8" if on_cpu else "fp16"):
        problem = f"this model does not run in {settings.precision} on {settings.device}"
        raise StartupError(f"--precision: {problem}")
    return settings.precision


def built_session(
    files: ModelFiles,
    settings: Settings,
    part: str,
    precision: Precision,
    build: Callable[[Layers, Checkpoint], None],
) -> ort.InferenceSession:
    """`part` tells the graphs of one model apart."""
    config, paths = files.json("config.json"), weight_files(files)
    if config.get("quantization_config"):
        raise unsupported("quantization_config is not supported; use the original checkpoint")
    recipe = (files.identity(paths), config, part, precision)
    path = cached_graph(recipe, lambda graph: build(Layers(graph, precision), Checkpoint(paths)))
    # CUDA would round the factors of an fp32 product to 10 bits.
    return open_session(path, settings, use_tf32="0" if settings.precision == "fp32" else "1")
