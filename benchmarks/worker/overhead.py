"""The worker's CPU time for each streamed, sampled token on the CUDA path. It needs no GPU.

The device is a stand-in whose runs cost no CPU, so all that is left is our own Python.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.worker.load import decoding_speed
from benchmarks.worker.random_model import VOCABULARY, write_model
from inferpool_worker import main as worker_main
from inferpool_worker.arrays import Array
from inferpool_worker.models.summary import DRAW_WIDTH, FIGURES, FIRST_DRAW
from tests.support import answers, eventually, free_port, worker_flags

ANSWER = 1000
# The 8b shape's step on an H200, from a bare loop over the same operators.
STEP_SECONDS = {1: 0.00525, 32: 0.0059, 128: 0.0082}


class IdleDevice:
    """The session, its binding and the device's memory in one."""

    kind = "cuda"

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds, self._random = step_seconds, np.random.default_rng(0)
        self._logits = self._random.normal(0, 3, VOCABULARY).astype(np.float32)

    def _nothing(self, *_: Any) -> Any:
        return 0

    allocate = upload = copy = bind_input = bind_cpu_input = bind_output = _nothing

    def free_bytes(self) -> int:
        return 2**33

    def get_inputs(self) -> list[Any]:
        return []

    def io_binding(self) -> "IdleDevice":
        return self

    def run_with_iobinding(self, *_: Any) -> None:
        time.sleep(self._step_seconds)

    def download(self, _: int, values: Array) -> None:
        if values.ndim == 1:  # top_p has refused every draw, so the whole row is fetched
            values[:] = self._logits
            return
        values[:] = 1
        for start in range(FIRST_DRAW, FIGURES, DRAW_WIDTH):
            values[:, start] = self._random.integers(256, VOCABULARY - 1, len(values))
            values[:, start + 2] = self._random.random(len(values))


def serve(folder: Path, port: int, step_seconds: float) -> None:
    device = IdleDevice(step_seconds)
    with (
        patch("inferpool_worker.loading.require_cuda"),
        patch("inferpool_worker.loading.llama._graph"),
        patch("inferpool_worker.loading.llama.CudaMemory", return_value=device),
        patch("inferpool_worker.models.runtime.require_flash_attention"),
        patch("inferpool_worker.models.runtime.open_session", return_value=device),
    ):
        flags = "--name=m", "--device=cuda", "--kv-cache-mib=1024", f"--port={port}"
        worker_main.run(worker_flags(folder, *flags))


def measure(folder: Path, streams: int) -> None:
    port, step = free_port(), STEP_SECONDS[streams]
    server = multiprocessing.Process(target=serve, args=(folder, port, step))
    server.start()
    try:
        eventually(lambda: answers(f"http://127.0.0.1:{port}/ready"))
        process = psutil.Process(server.pid)
        before = sum(process.cpu_times()[:2])
        speed = decoding_speed(f"http://127.0.0.1:{port}", streams, 128, ANSWER)
        cost = (sum(process.cpu_times()[:2]) - before) / (streams * ANSWER)
    finally:
        server.kill()
    print(
        f"{streams:3} streams: {cost * 1e6:.0f} µs of CPU a token; with steps of "
        f"{step * 1000:.1f} ms, {speed:.0f} tokens/s ({speed * step / streams:.0%} of bare)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--streams", type=int, nargs="+", choices=STEP_SECONDS, default=STEP_SECONDS
    )
    with tempfile.TemporaryDirectory() as folder:
        write_model("tiny", Path(folder))
        for streams in parser.parse_args().streams:
            measure(Path(folder), streams)


if __name__ == "__main__":
    main()
