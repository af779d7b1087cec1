"""A stand-in for the GPU, so that the CUDA path's graph, block tables and replay run anywhere.

The graph runs on ONNX's reference evaluator, with plain versions of ONNX Runtime's own operators.
"""

import ctypes
import itertools

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


def _view(address, element_type, shape):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    memory = (ctypes.c_char * (dtype.itemsize * int(np.prod(shape)))).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


class HostMemory:
    kind = "cuda"

    def __init__(self):
        self._held, self.downloaded = [], 0

    def free_bytes(self):
        return 2**31

    def allocate(self, size):
        self._held.append(np.zeros(size, np.uint8))
        return self._held[-1].ctypes.data

    def _check(self, address, size):
        assert any(0 <= address - a.ctypes.data <= a.nbytes - size for a in self._held)

    def upload(self, address, values):
        self._check(address, values.nbytes)
        assert values.flags.c_contiguous
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def copy(self, pairs, size):
        for source, target in pairs:
            self._check(source, size)
            self._check(target, size)
            ctypes.memmove(target, source, size)

    def download(self, address, values):
        self._check(address, values.nbytes)
        ctypes.memmove(values.ctypes.data, address, values.nbytes)


def _normalised(value, gain, epsilon):
    wide = value.astype(np.float32)
    scaled = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + epsilon)
    return (scaled * gain.astype(np.float32)).astype(value.dtype)


class SimplifiedLayerNormalization(OpRun):
    op_domain = ""

    def _run(self, value, gain, epsilon, axis):
        return (_normalised(value, gain, epsilon),)


class SkipSimplifiedLayerNormalization(OpRun):
    op_domain = "com.microsoft"

    def _run(self, value, skip, gain, epsilon):
        total = value + skip
        return _normalised(total, gain, epsilon), total, total, total


class QuickGelu(OpRun):
    op_domain = "com.microsoft"

    def _run(self, value, alpha):
        wide = value.astype(np.float32)
        return ((wide / (1 + np.exp(-alpha * wide))).astype(value.dtype),)


class PagedAttention(OpRun):
    op_domain = "com.microsoft"

    def _run(self, packed, _k, _v, keys, values, starts, past, table, cos, sin, *rest, **options):
        heads, kv_heads, counts = options["num_heads"], options["kv_num_heads"], np.diff(starts)
        block, size = keys.shape[1], keys.shape[3]
        most_new, longest, at_least = rest[-1]
        assert (past + counts).max() >= at_least
        assert counts.max() <= most_new and (past + counts).max() <= longest  # noqa: PT018
        assert longest <= table.shape[1] * block
        rows = np.repeat(np.arange(len(past)), counts)
        places = past[rows] + np.arange(len(rows)) - starts[rows]
        by_head = packed.astype(np.float32).reshape(len(rows), -1, size)
        turned, new_values = np.split(by_head, [heads + kv_heads], axis=1)
        first, second = np.split(turned, 2, axis=2)
        cos, sin = (part[places, None].astype(np.float32) for part in (cos, sin))
        turned = np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=2)
        cells = table[rows, places // block], places % block
        keys[cells], values[cells] = turned[:, heads:], new_values
        seen = np.empty((len(rows), heads, size), np.float32)
        for row, (start, end) in enumerate(itertools.pairwise(starts)):
            known = np.arange(places[end - 1] + 1)
            k, v = (
                cache[table[row, known // block], known % block]
                .astype(np.float32)
                .repeat(heads // kv_heads, axis=1)
                for cache in (keys, values)
            )
            scores = turned[start:end, :heads].swapaxes(0, 1) @ k.transpose(1, 2, 0) / size**0.5
            back = places[start:end, None] - known
            window = options["local_window_size"]
            scores[:, (back < 0) | ((back >= window) & (window > 0))] = -np.inf
            weights = np.exp(scores - scores.max(2, keepdims=True))
            weights /= weights.sum(2, keepdims=True)
            seen[start:end] = (weights @ v.swapaxes(0, 1)).swapaxes(0, 1)
        return seen.reshape(len(rows), -1).astype(packed.dtype), keys, values


class _Binding:
    def __init__(self):
        self.inputs, self.outputs = {}, {}

    def bind_input(self, name, kind, device, element_type, shape, address):
        self.inputs[name] = _view(address, element_type, shape)

    def bind_cpu_input(self, name, values):
        self.inputs[name] = values.copy()

    def bind_output(self, name, kind, device, element_type, shape, address):
        self.outputs[name] = _view(address, element_type, shape)


class EmulatedSession:
    """Like a CUDA graph, a replay keeps the addresses, shapes and CPU values of its first run."""

    def __init__(self, path, settings, **options):
        operators = [SimplifiedLayerNormalization, SkipSimplifiedLayerNormalization]
        model = onnx.load(path)
        self._evaluator = ReferenceEvaluator(model, new_ops=[*operators, QuickGelu, PagedAttention])
        self._types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._captured, self.replays = {}, 0

    def get_inputs(self):
        return []

    def io_binding(self):
        return _Binding()

    def run_with_iobinding(self, binding, options):
        bound = dict(binding.inputs), dict(binding.outputs)
        if (graph := options.get_run_config_entry("gpu_graph_id")) != "-1":
            self.replays += graph in self._captured
            bound = self._captured.setdefault(graph, bound)
        inputs, outputs = bound
        types = {n: onnx.helper.np_dtype_to_tensor_dtype(v.dtype) for n, v in inputs.items()}
        assert types == self._types
        with np.errstate(all="ignore"):
            results = self._evaluator.run(list(outputs), inputs)
        for place, result in zip(outputs.values(), results, strict=True):
            assert place.shape == result.shape
            place[...] = result
