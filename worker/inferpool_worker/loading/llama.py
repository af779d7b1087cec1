"""A Llama-family checkpoint in safetensors."""

import asyncio
import dataclasses
from pathlib import Path

from inferpool.errors import StartupError
from inferpool_worker.engine.runner import Runner
from inferpool_worker.engine.slot_runner import SlotRunner
from inferpool_worker.loading.text_model import plan_cpu_kv, serve_text
from inferpool_worker.models import runtime
from inferpool_worker.models.attention import PagedAttention, SlotAttention
from inferpool_worker.models.checkpoint import Checkpoint, weight_files
from inferpool_worker.models.files import ModelFiles, open_files
from inferpool_worker.models.graph import Graph
from inferpool_worker.models.graph_cache import cached_graph
from inferpool_worker.models.layers import Layers
from inferpool_worker.models.llama import MODEL_TYPES, LlamaBuilder, LlamaConfig
from inferpool_worker.models.lora import AdapterInputs, load_adapter
from inferpool_worker.served import Served
from inferpool_worker.settings import Precision, Settings
from inferpool_worker.text.markup import load_markup


def recognises(files: ModelFiles) -> bool:
    return files.json("config.json").get("model_type") in MODEL_TYPES


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    return load_decoder(files, settings, loop, LlamaConfig(files.json("config.json")), Checkpoint)


def load_decoder(
    files: ModelFiles,
    settings: Settings,
    loop: asyncio.AbstractEventLoop,
    config: LlamaConfig,
    reader: type[Checkpoint],
) -> Served:
    precision = _precision(files, settings)
    markup = load_markup(files, settings, config.shape.vocabulary)
    loaded = [
        load_adapter(name, open_files(source), config.projections)
        for name, source in settings.adapter.items()
    ]
    adapters = AdapterInputs(loaded, config.projections)
    graph = _graph(files, config, precision, settings, adapters, reader)
    runner: Runner
    session = runtime.open_session(graph, settings)
    plan = plan_cpu_kv(settings, config.shape)
    shape = dataclasses.replace(config.shape, context=plan.context)
    runner = SlotRunner(session, shape, adapters, plan.slots, plan.blocks)
    return serve_text(settings, markup, runner, shape, loop, loaded)


def _precision(files: ModelFiles, settings: Settings) -> Precision:
    if settings.device == "cpu":
        if settings.precision in ("fp16", "bf16"):
            raise StartupError(f"--precision: {settings.precision} needs --device cuda")
        return "int8" if settings.precision == "auto" else settings.precision
    if settings.precision != "auto":
        return settings.precision
    config = files.json("config.json")
    trained_in_fp16 = (config.get("dtype") or config.get("torch_dtype")) == "float16"
    return "fp16" if trained_in_fp16 or not runtime.cuda_has_bf16() else "bf16"


def _graph(
    files: ModelFiles,
    config: LlamaConfig,
    precision: Precision,
    settings: Settings,
    adapters: AdapterInputs,
    reader: type[Checkpoint],
) -> Path:
    paths = weight_files(files)

    def build(graph: Graph) -> None:
        layers = Layers(graph, precision)
        layout = PagedAttention if settings.device == "cuda" else SlotAttention
        attention = layout(layers, config.shape, config.rope)
        LlamaBuilder(config, reader(paths), layers, attention, adapters).build()

    weights = (files.identity(paths), files.json("config.json"))
    return cached_graph((weights, precision, settings.device, adapters.targets), build)
