"""Runs our own graph on CUDA. KV and logits stay there, and decode steps replay a CUDA graph."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.engine.device import CudaMemory
from inferpool_worker.engine.paged_feeds import (
    PAGE_TOKENS,
    PagedStep,
    length_bucket,
    padded,
    paged_step,
)
from inferpool_worker.engine.picture_feeds import PictureFeeds
from inferpool_worker.engine.runner import Answers, Row
from inferpool_worker.engine.slot_memory import SlotMemory
from inferpool_worker.models.attention import DecoderShape, cache_names, paged_cache_type
from inferpool_worker.models.graph import onnx_type
from inferpool_worker.models.lora import MASK_INPUT, AdapterInputs
from inferpool_worker.models.summary import FIGURES, SUMMARY_WIDTH
from inferpool_worker.sampling.summary import GREEDY, Summary

_STEP_TOKENS = 1024
_ALIGNMENT = 256
_INPUT_BYTES_PER_TOKEN = 64 * 1024  # beside the block table: ids, adapter mask, picture features
_LOGIT_SIZED_TENSORS = 6  # alive at once while a summary is made
_WORKSPACE_BYTES = 2**30


def _most_tokens(slots: int) -> int:
    """In one step: prompt chunks, drafts, and a token for each sequence."""
    return 2 * _STEP_TOKENS + slots


def working_bytes(shape: DecoderShape, slots: int) -> int:
    """Device memory to leave free beside the KV cache."""
    logits = 4 * shape.vocabulary * _most_tokens(slots)
    return _LOGIT_SIZED_TENSORS * logits + _WORKSPACE_BYTES


class _Place(NamedTuple):
    """A tensor in device memory, as IOBinding takes it."""

    element_type: int
    shape: tuple[int, ...]
    address: int


class _Call(NamedTuple):
    binding: ort.IOBinding
    options: ort.RunOptions
    bounds: Array  # stays on the CPU


class PagedRunner:
    block_tokens = PAGE_TOKENS
    max_step_tokens = _STEP_TOKENS
    takes_positions = False
    slot_memory: SlotMemory | None = None

    def __init__(
        self,
        session: ort.InferenceSession,
        memory: CudaMemory,
        shape: DecoderShape,
        dtype: np.dtype[np.generic],
        adapters: AdapterInputs,
        slots: int,
        blocks: int,
    ) -> None:
        self.slots, self.blocks = slots, blocks
        self._session, self._memory, self._dtype = session, memory, dtype
        self._adapters, self._pictures = adapters, PictureFeeds(session)
        self._vocabulary, tokens = shape.vocabulary, _most_tokens(slots)
        cache_shape = (blocks + 1, PAGE_TOKENS, shape.kv_heads, shape.head_size)
        self._token_bytes = shape.kv_heads * shape.head_size * paged_cache_type(dtype).itemsize
        self._caches = {
            names: self._allocate(paged_cache_type(dtype), cache_shape)
            for layer in range(shape.layers)
            for names in cache_names(layer)
        }
        # All adapters stand side by side for good, so that no shape depends on the batch.
        self._matrices = {}
        for name, matrix in adapters.stacked(adapters.adapters).items():
            self._matrices[name] = self._allocate(dtype, matrix.shape)
            memory.upload(self._matrices[name].address, matrix.astype(dtype))
        row_bytes = 4 * length_bucket(shape.context) // PAGE_TOKENS + _INPUT_BYTES_PER_TOKEN
        self._staged = np.zeros(tokens * row_bytes, np.uint8)
        self._inputs = memory.allocate(len(self._staged))
        self._logits = memory.allocate(4 * tokens * shape.vocabulary)
        self._summaries = memory.allocate(4 * tokens * SUMMARY_WIDTH)
        self._eager = self._new_call(graph_id=-1)
        self.before_launch: Callable[[], None] = lambda: None
        self._replayed: dict[Hashable, _Call] = {}
        self.summaries: Floats = np.empty((0, SUMMARY_WIDTH), np.float32)

    def _allocate(self, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> _Place:
        address = self._memory.allocate(dtype.itemsize * int(np.prod(shape)))
        return _Place(onnx_type(dtype), shape, address)

    def run(self, rows: Sequence[Row]) -> Answers:
        step = paged_step(rows, spare_block=self.blocks)
        step.feeds.update(self._other_feeds(rows, step))
        call = self._call(step, self._upload(step.feeds))
        self.before_launch()
        self._session.run_with_iobinding(call.binding, call.options)
        self.summaries = np.empty((len(step.feeds["wanted"]), SUMMARY_WIDTH), np.float32)
        self._memory.download(self._summaries, self.summaries)
        figures = self.summaries[:, :FIGURES].tolist()
        summed_up = (bool(row.draws) for row in rows for _ in range(row.answers))
        return [
            Summary(figures[answer], self, answer) if enough else self.fetch(answer)
            for answer, enough in enumerate(summed_up)
        ]

    def fetch(self, answer: int) -> Floats:
        logits = np.empty(self._vocabulary, np.float32)
        self._memory.download(self._logits + answer * logits.nbytes, logits)
        return logits

    def copy_block(self, source: int, target: int, tokens: int) -> None:
        size = PAGE_TOKENS * self._token_bytes
        starts = [place.address for place in self._caches.values()]
        pairs = [(start + source * size, start + target * size) for start in starts]
        self._memory.copy(pairs, tokens * self._token_bytes)

    def _other_feeds(self, rows: Sequence[Row], step: PagedStep) -> dict[str, Array]:
        draws = [draw for row in rows for draw in row.draws or [GREEDY] * row.answers]
        draws += [GREEDY] * (len(step.feeds["wanted"]) - len(draws))
        feeds: dict[str, Array] = {"draws": np.array(draws, np.float32)}
        if self._adapters.targets:
            owners = [(row.adapter, len(row.tokens)) for row in rows]
            mask = self._adapters.mask(self._adapters.adapters, owners).astype(self._dtype)
            feeds[MASK_INPUT] = padded(mask, len(step.feeds["input_ids"]))
        return feeds | self._pictures.of(rows)

    def _upload(self, feeds: dict[str, Array]) -> dict[str, _Place]:
        """In one copy. Equal shapes land at equal addresses, which is what a replay needs."""
        places, end = {}, 0
        for name, values in feeds.items():
            start = end + -end % _ALIGNMENT
            end = start + values.nbytes
            self._staged[start:end].view(values.dtype)[:] = values.reshape(-1)
            places[name] = _Place(onnx_type(values.dtype), values.shape, self._inputs + start)
        self._memory.upload(self._inputs, self._staged[:end])
        return places

    def _call(self, step: PagedStep, inputs: dict[str, _Place]) -> _Call:
        key = tuple(inputs.values())
        if not step.replayable:
            call = self._eager
        elif key in self._replayed:
            return self._replayed[key]
        else:
            call = self._replayed[key] = self._new_call(graph_id=len(self._replayed))
        kind, answers, floats = self._memory.kind, inputs["wanted"].shape[0], onnx_type(np.float32)
        for name, place in inputs.items():
            call.binding.bind_input(name, kind, 0, *place)
        call.bounds[:] = step.bounds
        call.binding.bind_cpu_input("length_bounds", call.bounds)
        call.binding.bind_output(
            "logits", kind, 0, floats, (answers, self._vocabulary), self._logits
        )
        call.binding.bind_output(
            "summary", kind, 0, floats, (answers, SUMMARY_WIDTH), self._summaries
        )
        return call

    def _new_call(self, graph_id: int) -> _Call:
        binding, options, kind = self._session.io_binding(), ort.RunOptions(), self._memory.kind
        options.add_run_config_entry("gpu_graph_id", str(graph_id))
        for (past, present), place in self._caches.items():
            binding.bind_input(past, kind, 0, *place)
            binding.bind_output(present, kind, 0, *place)
        for name, place in self._matrices.items():
            binding.bind_input(name, kind, 0, *place)
        return _Call(binding, options, np.zeros(3, np.int32))
