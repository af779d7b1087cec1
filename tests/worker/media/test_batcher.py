"""Which inputs share a run of an encoder. The first run is held while the others arrive."""

import asyncio
import threading

from inferpool.errors import ApiError
from inferpool_worker.encoders.batcher import Batcher
from inferpool_worker.encoders.padding import BATCH_TOKENS

LONG = "x" * BATCH_TOKENS


async def batches_of(*requests, cancelled=()):
    """The batches that ran, and each request's result or error."""
    batches, began, go = [], threading.Event(), threading.Event()

    def run(texts):
        began.set()
        go.wait()
        batches.append(sorted(texts))
        if "boom" in texts:
            raise RuntimeError
        return [text.upper() for text in texts]

    batcher = Batcher(run, len, asyncio.get_running_loop())
    first = asyncio.create_task(batcher.run(["first"]))
    await asyncio.to_thread(began.wait)
    tasks = [asyncio.create_task(batcher.run(texts)) for texts in requests]
    await asyncio.sleep(0)
    for index in cancelled:
        tasks[index].cancel()
    go.set()
    _, *results = await asyncio.gather(first, *tasks, return_exceptions=True)
    return batches[1:], results


async def test_callers_share_a_run_for_each_length():
    batches, results = await batches_of(["a", "bb", "c"], ["dd"], ["e"])
    assert sorted(batches) == [["a", "c", "e"], ["bb", "dd"]]
    assert results == [["A", "BB", "C"], ["DD"], ["E"]]


async def test_a_large_request_holds_up_no_other():
    batches, _ = await batches_of([LONG] * 9, ["a"])
    assert batches.index(["a"]) == 1


async def test_a_caller_who_has_left_costs_no_run():
    batches, _ = await batches_of([LONG] * 9, ["a"], cancelled=[0])
    assert batches == [["a"]]


async def test_a_failed_run_fails_only_its_own_callers():
    _, (failed, other) = await batches_of(["boom", "bb"], ["a"])
    assert (type(failed), failed.status, other) == (ApiError, 500, ["A"])
