"""Building blocks that model families share. Activations are packed: [tokens, width]."""

import ml_dtypes
import numpy as np

from inferpool_worker.arrays import Array
from inferpool_worker.models.graph import Graph
from inferpool_worker.models.quantize import IntegerProducts
from inferpool_worker.settings import Precision

ACTIVATION_TYPES: dict[Precision, np.dtype[np.generic]] = {
    "int8": np.dtype(np.float32),
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}


class Layers:
    def __init__(self, graph: Graph, precision: Precision) -> None:
        self.graph = graph
        self.precision = precision
        self.dtype = ACTIVATION_TYPES[precision]
        self._integers = IntegerProducts(graph)

    def weight(self, values: Array) -> str:
        return self.graph.constant(values.astype(self.dtype, copy=False))

    def embedding(self, ids: str, table: Array) -> str:
        """The table keeps the checkpoint's type, and only the rows in use are ever read."""
        rows = self.graph.apply("Gather", self.graph.constant(table), ids)
        return rows if table.dtype == self.dtype else self.graph.cast(rows, self.dtype)

    def linear(self, value: str, weight: Array, bias: Array | None = None) -> str:
        """`weight` is [outputs, inputs], as checkpoints store it."""
        if self.precision == "int8":
            result = self._integers.product(value, weight)
        else:
            result = self.graph.apply("MatMul", value, self.weight(weight.T))
        return result if bias is None else self.graph.apply("Add", result, self.weight(bias))

    def rms_norm(self, value: str, gain: Array, epsilon: float) -> str:
        return self.graph.apply(
            "SimplifiedLayerNormalization", value, self.weight(gain), epsilon=epsilon, axis=-1
        )

    def add_and_rms_norm(
        self, residual: str, update: str, gain: Array, epsilon: float
    ) -> tuple[str, str]:
        """The sum, and the sum normalised."""
        total, normalised = self.graph.new_name("residual"), self.graph.new_name("normalised")
        self.graph.node(
            "com.microsoft:SkipSimplifiedLayerNormalization",
            [residual, update, self.weight(gain)],
            [normalised, "", "", total],
            epsilon=epsilon,
        )
        return total, normalised

    def swiglu(self, gate: str, up: str) -> str:
        silu = self.graph.apply("com.microsoft:QuickGelu", gate, alpha=1.0)
        return self.graph.apply("Mul", silu, up)
