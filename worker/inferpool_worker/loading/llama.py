"""A Llama-family checkpoint in safetensors."""

import asyncio
import dataclasses
from pathlib import Path

from inferpool.errors import StartupError
from inferpool_worker.engine.device import CudaMemory
from inferpool_worker.engine.paged_runner import PagedRunner, working_bytes
from inferpool_worker.engine.runner import Runner
from inferpool_worker.engine.slot_runner import SlotRunner
from inferpool_worker.loading.text_model import plan_cpu_kv, plan_kv, serve_text, slot_count
from inferpool_worker.models import runtime
from inferpool_worker.models.attention import DecoderShape, PagedAttention, SlotAttention
from inferpool_worker.models.checkpoint import Checkpoint, weight_files
from inferpool_worker.models.files import ModelFiles, open_files
from inferpool_worker.models.graph import Graph
from inferpool_worker.models.graph_cache import cached_graph
from inferpool_worker.models.layers import ACTIVATION_TYPES, Layers
from inferpool_worker.models.llama import MODEL_TYPES, LlamaBuilder, LlamaConfig
from inferpool_worker.models.lora import AdapterInputs, load_adapter
from inferpool_worker.models.summary import add_summary
from inferpool_worker.served import Served
from inferpool_worker.settings import Precision, Settings
from inferpool_worker.text.markup import load_markup

_SHARE_FOR_KV = 0.9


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
    graph = _graph(files, config, precision, settings, adapters, reader, markup.vocabulary.size)
    start = _start_on_cuda if settings.device == "cuda" else _start_on_cpu
    runner, shape = start(graph, settings, config.shape, precision, adapters)
    return serve_text(settings, markup, runner, shape, loop, loaded)


def _start_on_cpu(
    graph: Path, settings: Settings, shape: DecoderShape, _: Precision, adapters: AdapterInputs
) -> tuple[Runner, DecoderShape]:
    session = runtime.open_session(graph, settings)
    plan = plan_cpu_kv(settings, shape)
    shape = dataclasses.replace(shape, context=plan.context)
    return SlotRunner(session, shape, adapters, plan.slots, plan.blocks), shape


def _start_on_cuda(
    graph: Path,
    settings: Settings,
    shape: DecoderShape,
    precision: Precision,
    adapters: AdapterInputs,
) -> tuple[Runner, DecoderShape]:
    # By default the arena doubles as it grows, and would take the memory that is meant for KV.
    options = {"enable_cuda_graph": "1", "arena_extend_strategy": "kSameAsRequested"}
    session, memory = runtime.open_session(graph, settings, **options), CudaMemory()
    spare = memory.free_bytes() - working_bytes(shape, slot_count(settings))
    token_bytes, budget = 2 * shape.kv_values_per_token, int(spare * _SHARE_FOR_KV)
    plan = plan_kv(settings, shape, token_bytes, budget, PagedRunner.block_tokens)
    shape, dtype = dataclasses.replace(shape, context=plan.context), ACTIVATION_TYPES[precision]
    return PagedRunner(session, memory, shape, dtype, adapters, plan.slots, plan.blocks), shape


def _precision(files: ModelFiles, settings: Settings) -> Precision:
    if settings.device == "cpu":
        if settings.precision in ("fp16", "bf16"):
            raise StartupError(f"--precision: {settings.precision} needs --device cuda")
        return "int8" if settings.precision == "auto" else settings.precision
    runtime.require_flash_attention()
    if settings.precision == "int8":
        raise StartupError("--precision: int8 needs --device cpu")
    if settings.precision != "auto":
        return settings.precision
    config = files.json("config.json")
    trained_in_fp16 = (config.get("dtype") or config.get("torch_dtype")) == "float16"
    return "fp16" if trained_in_fp16 else "bf16"


def _graph(
    files: ModelFiles,
    config: LlamaConfig,
    precision: Precision,
    settings: Settings,
    adapters: AdapterInputs,
    reader: type[Checkpoint],
    tokens: int,
) -> Path:
    paths = weight_files(files)

    def build(graph: Graph) -> None:
        layers = Layers(graph, precision)
        layout = PagedAttention if settings.device == "cuda" else SlotAttention
        attention = layout(layers, config.shape, config.rope)
        LlamaBuilder(config, reader(paths), layers, attention, adapters).build()
        if settings.device == "cuda":
            add_summary(graph, "logits", tokens)

    weights = (files.identity(paths), files.json("config.json"))
    return cached_graph((weights, precision, settings.device, adapters.targets, tokens), build)
