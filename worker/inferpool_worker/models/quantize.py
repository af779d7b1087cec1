"""8-bit matrix products, with one scale for each token and one for each output.

That is what the fastest integer kernel takes, and no token's result depends on its batch. A few
outsized channels would take up the whole range of such a scale, so inputs and weights are rotated
alike first: the channels even out, and the product stays as it is.
"""

import math

import numpy as np

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.models.graph import Graph

_MIXED = 64  # channels that are rotated together
_ROWS_AT_ONCE = 4096  # bounds the memory that quantising takes
_LEVELS = 127


def _rotation(width: int) -> Floats:
    """A Hadamard matrix, which spreads each input evenly over all outputs."""
    size = math.gcd(width, _MIXED)
    indices = np.arange(size)
    signs = np.where(np.bitwise_count(indices[:, None] & indices) % 2, -1, 1)
    return (signs / math.sqrt(size)).astype(np.float32)


def _quantized_weight(weight: Array) -> tuple[Array, Floats]:
    """Codes as [inputs, outputs], and each output's scale."""
    outputs, width = weight.shape
    rotation = _rotation(width)
    codes, scales = np.empty((width, outputs), np.int8), np.empty(outputs, np.float32)
    for start in range(0, outputs, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        groups = weight[part].astype(np.float32).reshape(-1, len(rotation))
        rotated = (groups @ rotation).reshape(-1, width)
        scales[part] = np.maximum(np.abs(rotated).max(axis=1) / _LEVELS, 1e-30)
        with np.errstate(invalid="ignore"):  # a scale that is not finite spoils the output anyway
            codes[:, part] = np.rint(rotated / scales[part, None]).T
    return codes, scales


class IntegerProducts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._inputs: dict[str, tuple[str, str]] = {}

    def product(self, value: str, weight: Array) -> str:
        graph = self._graph
        if value not in self._inputs:
            self._inputs[value] = self._quantized_input(value, weight.shape[1])
        (inputs, peaks), (codes, scales) = self._inputs[value], _quantized_weight(weight)
        return graph.apply(
            "com.microsoft:MatMulIntegerToFloat",
            inputs,
            graph.constant(codes),
            peaks,
            graph.constant(scales / np.float32(_LEVELS)),
            self._zero(),
        )

    def _quantized_input(self, value: str, width: int) -> tuple[str, str]:
        graph, rotation = self._graph, _rotation(width)
        groups = graph.reshape(value, -1, len(rotation))
        rotated = graph.reshape(graph.apply("MatMul", groups, graph.constant(rotation)), -1, width)
        peaks = graph.apply("ReduceMax", graph.apply("Abs", rotated), graph.integers(1))
        step = graph.constant(np.array(1 / _LEVELS, np.float32))
        scaled = graph.apply("Div", rotated, peaks)
        return graph.apply("QuantizeLinear", scaled, step, self._zero()), peaks

    def _zero(self) -> str:
        return self._graph.constant(np.array(128, np.uint8))
