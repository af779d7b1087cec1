"""ONNX Runtime sessions on the device that was asked for, or not at all."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from inferpool.errors import ExitCode, StartupError
from inferpool_worker import limits
from inferpool_worker.models.files import unsupported
from inferpool_worker.models.graph import serialized
from inferpool_worker.settings import Settings

_CUDA = "CUDAExecutionProvider"
_AMPERE = 8


def _no_cuda(reason: str) -> StartupError:
    return StartupError(f"cannot use CUDA: {reason}", ExitCode.CUDA_UNAVAILABLE)


def cuda_driver(function: str, *arguments: Any) -> Any:
    from cuda.bindings import driver

    try:
        status, *results = getattr(driver, function)(*arguments)
    except RuntimeError as error:
        raise _no_cuda(f"no NVIDIA driver was found ({str(error).splitlines()[0]})") from error
    if status:
        raise _no_cuda(f"the driver answered {status.name}")
    return results


def require_cuda() -> None:
    """Fail before any download if there is no GPU to run on."""
    if _CUDA not in ort.get_available_providers():
        raise _no_cuda("this is the CPU build of ONNX Runtime; install inferpool[gpu] instead")
    cuda_driver("cuInit", 0)
    ort.preload_dlls()


def require_flash_attention() -> None:
    from cuda.bindings.driver import CUdevice_attribute

    major = CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    (generation,) = cuda_driver("cuDeviceGetAttribute", major, 0)
    if generation < _AMPERE:
        raise _no_cuda(f"this model needs compute capability 8.0, and the GPU has {generation}.x")


@functools.cache
def _integer_products_saturate() -> bool:
    """On x86 without VNNI, the fastest kernel adds pairs of products in 16 bits."""
    inputs, weights = np.full((4, 64), 255, np.uint8), np.full((64, 64), 127, np.int8)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMulInteger", ["a", "b"], ["c"])],
        "probe",
        [onnx.helper.make_tensor_value_info("a", onnx.TensorProto.UINT8, inputs.shape)],
        [onnx.helper.make_tensor_value_info("c", onnx.TensorProto.INT32, None)],
        [onnx.numpy_helper.from_array(weights, "b")],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    probe = ort.InferenceSession(serialized(graph), options, ["CPUExecutionProvider"])
    return bool(probe.run(None, {"a": inputs})[0][0, 0] != 255 * 127 * 64)


def open_session(path: Path, settings: Settings, **cuda_options: str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads or limits.cpu_count()
    options.log_severity_level = 3
    # Shapes change at every step, so a plan for each would only pile up.
    options.enable_mem_pattern = False
    # Threads spin between the nodes of a run, but leave the CPU to Python between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if _integer_products_saturate():  # the exact kernel has half the speed of VNNI's
        options.add_session_config_entry("session.x64quantprecision", "1")
    on_cuda = settings.device == "cuda"
    providers = [(_CUDA, cuda_options)] if on_cuda else ["CPUExecutionProvider"]
    try:
        session = ort.InferenceSession(
            path,
            options,
            providers,
            enable_fallback=False,
            # On the CPU, the fused kernel takes nine times as long as the two that it replaces.
            disabled_optimizers=[] if on_cuda else ["SkipLayerNormFusion"],
        )
    except Exception as error:  # ONNX Runtime's exceptions have no common base
        reason = " ".join(str(error).split())
        if any(sign in reason for sign in ("bad_alloc", "Failed to allocate", "out of memory")):
            raise StartupError(
                "the model does not fit in memory", ExitCode.OUT_OF_MEMORY
            ) from error
        raise unsupported(f"ONNX Runtime cannot load the model: {reason}") from error
    # When its CUDA libraries fail to load, ONNX Runtime carries on with the CPU.
    if on_cuda and session.get_providers()[0] != _CUDA:
        raise _no_cuda("ONNX Runtime could not load its CUDA libraries; its reason is above")
    return session
