"""Writes an ONNX graph node by node. Weights go straight to a file beside it, so any size fits."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from inferpool_worker.arrays import Array

GRAPH_FILE = "model.onnx"
_WEIGHTS_FILE = "weights.bin"
_INLINE_BYTES = 1024
_ALIGNMENT = 4096  # lets ONNX Runtime map a weight instead of copying it
_OPSETS = {"": 21, "com.microsoft": 1}

Shape = Sequence[int | str]


def onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def serialized(graph: onnx.GraphProto) -> bytes:
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


class Graph:
    """Tensors are known by their names. An operator is written `Op` or `domain:Op`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._weights = (folder / _WEIGHTS_FILE).open("wb")
        self._proto = onnx.GraphProto(name="model")
        self._numbers = itertools.count()

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._proto.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        return name

    def output(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._proto.output.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        return name

    def constant(self, values: Array) -> str:
        name = self.new_name("constant")
        if values.nbytes <= _INLINE_BYTES:
            self._proto.initializer.append(numpy_helper.from_array(values, name))
            return name
        offset = self._weights.seek(-self._weights.tell() % _ALIGNMENT, os.SEEK_CUR)
        self._weights.write(np.ascontiguousarray(values).view(np.uint8).data)
        tensor = self._proto.initializer.add(
            name=name,
            data_type=onnx_type(values.dtype),
            dims=values.shape,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        place = {"location": _WEIGHTS_FILE, "offset": offset, "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def node(self, op: str, inputs: Sequence[str], outputs: Sequence[str], **options: Any) -> None:
        domain, _, kind = op.rpartition(":")
        node = helper.make_node(
            kind, inputs, outputs, self.new_name(kind), domain=domain, **options
        )
        self._proto.node.append(node)

    def apply(self, op: str, *inputs: str, **options: Any) -> str:
        """Add a node that has one output, and return that."""
        result = self.new_name("value")
        self.node(op, inputs, [result], **options)
        return result

    def reshape(self, value: str, *shape: int) -> str:
        return self.apply("Reshape", value, self.integers(*shape))

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", value, to=onnx_type(dtype))

    def split(self, value: str, *sizes: int, axis: int) -> list[str]:
        parts = [self.new_name("part") for _ in sizes]
        self.node("Split", [value, self.integers(*sizes)], parts, axis=axis)
        return parts

    def save(self) -> None:
        with self._weights, (self._folder / GRAPH_FILE).open("wb") as graph_file:
            graph_file.write(serialized(self._proto))
            for file in (self._weights, graph_file):
                file.flush()
                os.fsync(file.fileno())
