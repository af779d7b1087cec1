"""Memory on the GPU, through the CUDA driver."""

from typing import Any

from inferpool.errors import ExitCode, StartupError
from inferpool_worker.arrays import Array
from inferpool_worker.models.runtime import cuda_driver


class CudaMemory:
    """Addresses are plain integers. Nothing is freed: it all lives as long as the worker."""

    kind = "cuda"  # as ONNX Runtime calls it

    def __init__(self) -> None:
        (self._context,) = cuda_driver("cuDevicePrimaryCtxRetain", 0)

    def _call(self, function: str, *arguments: Any) -> Any:
        cuda_driver("cuCtxSetCurrent", self._context)  # it is kept for each thread
        return cuda_driver(function, *arguments)

    def free_bytes(self) -> int:
        return int(self._call("cuMemGetInfo")[0])

    def allocate(self, size: int) -> int:
        """Zeroed: attention reads past a sequence's end, and multiplies what it finds by 0."""
        if size > self.free_bytes():
            raise StartupError("the KV cache does not fit in GPU memory", ExitCode.OUT_OF_MEMORY)
        (address,) = self._call("cuMemAlloc", size)
        self._call("cuMemsetD8", address, 0, size)
        return int(address)

    def upload(self, address: int, values: Array) -> None:
        self._call("cuMemcpyHtoD", address, values.ctypes.data, values.nbytes)
        self._call("cuCtxSynchronize")  # ONNX Runtime's stream would not wait for the copy

    def copy(self, pairs: list[tuple[int, int]], size: int) -> None:
        """From each source to its target. The upload before the next run waits for it."""
        for source, target in pairs:
            self._call("cuMemcpyDtoD", target, source, size)

    def download(self, address: int, values: Array) -> None:
        self._call("cuMemcpyDtoH", values.ctypes.data, address, values.nbytes)
