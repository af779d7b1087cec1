"""A decode step on CUDA against the memory-bandwidth floor, and the same load over HTTP.

The weights are random, so nothing is downloaded. The 8b shape needs 35 GB of disk.
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.worker.load import decoding_speed
from benchmarks.worker.random_model import SHAPES, write_model
from benchmarks.worker.servers import worker
from inferpool_worker import loading
from inferpool_worker.arrays import as_tokens
from inferpool_worker.engine.device import CudaMemory
from inferpool_worker.engine.runner import Row
from inferpool_worker.models.files import open_files
from inferpool_worker.models.llama import LlamaConfig
from inferpool_worker.models.runtime import cuda_driver, require_cuda
from inferpool_worker.settings import from_flags
from tests.support import worker_flags

STREAMS, CONTEXT, ANSWER = (1, 32, 128), 512, 256


def bandwidth() -> float:
    """Bytes a second, counting both the reads and the writes of a copy."""
    require_cuda()
    memory, size, copies = CudaMemory(), 2**30, 50
    pair = memory.allocate(size), memory.allocate(size)
    cuda_driver("cuCtxSynchronize")
    started = time.perf_counter()
    memory.copy([pair] * copies, size)
    cuda_driver("cuCtxSynchronize")
    return 2 * size * copies / (time.perf_counter() - started)


def step_seconds(folder: Path) -> list[float]:
    settings = from_flags(worker_flags(folder, "--device=cuda"))
    served = loading.load(open_files(str(folder)), settings, asyncio.new_event_loop())
    assert served.text
    runner, medians = served.text.runner, []
    held = CONTEXT // runner.block_tokens + 1
    for streams in STREAMS:
        tables = (as_tokens(range(i * held, (i + 1) * held)) for i in range(streams))
        rows = [
            Row(i, blocks, CONTEXT, as_tokens([i]), 1, draws=[(1.0, 0.5, 0.25)])
            for i, blocks in enumerate(tables)
        ]
        seconds = []
        for _ in range(100):
            started = time.perf_counter()
            runner.run(rows)
            seconds.append(time.perf_counter() - started)
        medians.append(statistics.median(seconds))
    return medians


def bytes_read(config: LlamaConfig, streams: int) -> int:
    weights = sum(rows * columns for rows, columns in config.projections.values())
    head = config.shape.vocabulary * config.width
    return 2 * (weights + head + streams * CONTEXT * config.shape.kv_values_per_token)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HF_HOME"], folder = scratch, Path(scratch, "model")
        config = write_model(parser.parse_args().shape, folder)
        # Each in a process of its own, which takes its GPU memory with it when it ends.
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as apart:
            rate, steps = (
                apart.submit(bandwidth).result(),
                apart.submit(step_seconds, folder).result(),
            )
        print(f"bandwidth {rate / 1e12:.2f} TB/s")
        with worker(str(folder), "--device=cuda") as server:
            for streams, step in zip(STREAMS, steps, strict=True):
                # The first round captures the graphs.
                speeds = [
                    decoding_speed(server.url, streams, CONTEXT - ANSWER // 2, ANSWER)
                    for _ in range(3)
                ]
                floor, served = bytes_read(config, streams) / rate, max(speeds)
                print(
                    f"{streams:3} streams: step {step * 1000:.2f} ms ({floor / step:.0%} of the "
                    f"floor); HTTP {served:.0f} tokens/s ({served * step / streams:.0%} of bare)"
                )


if __name__ == "__main__":
    main()
