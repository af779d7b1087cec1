"""A ready-made ONNX export in onnxruntime-genai's layout."""

import asyncio
import dataclasses

import onnx

from inferpool_worker.engine.export_runner import ExportRunner
from inferpool_worker.loading.text_model import plan_cpu_kv, serve_text
from inferpool_worker.models.attention import DecoderShape, cache_names
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.runtime import open_session
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings
from inferpool_worker.text.markup import load_markup


def recognises(files: ModelFiles) -> bool:
    return files.has("genai_config.json")


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    if settings.device != "cpu" or settings.precision != "auto":
        raise unsupported("an onnxruntime-genai export runs on the CPU, in its own precision")
    model = files.json("genai_config.json")["model"]
    decoder = model["decoder"]
    shape = DecoderShape(
        layers=decoder["num_hidden_layers"],
        heads=decoder["num_attention_heads"],
        kv_heads=decoder["num_key_value_heads"],
        head_size=decoder["head_size"],
        vocabulary=model["vocab_size"],
        context=model["context_length"],
    )
    markup = load_markup(files, settings, shape.vocabulary)
    path, graph = files.onnx_graph(decoder["filename"])
    _check(graph, shape)
    session = open_session(path, settings)
    plan = plan_cpu_kv(settings, shape)
    shape = dataclasses.replace(shape, context=plan.context)
    runner = ExportRunner(session, shape, plan.slots, plan.blocks)
    return serve_text(settings, markup, runner, shape, loop)


def _check(graph: onnx.GraphProto, shape: DecoderShape) -> None:
    caches = {past for layer in range(shape.layers) for past, _ in cache_names(layer)}
    for value in graph.input:
        if value.name not in {"input_ids", "attention_mask", "position_ids", *caches}:
            raise unsupported(f"the export's input {value.name} is not supported")
        if value.name in caches and value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            raise unsupported("the export was made for a GPU; export it for the CPU")
    operators = {node.op_type for node in graph.node}
    if "GroupQueryAttention" not in operators:
        raise unsupported("the export must use GroupQueryAttention")
    # Such an export picks its rotary tables by the longest sequence in the batch.
    if "If" in operators:
        raise unsupported("exports with longrope scaling are not supported")
