"""Answers a second at capacity, and when ten times as many requests arrive."""

import argparse
import asyncio
import random
import time

from rig import Answer, Rig, ask, chat, percentile, rig, session

CONCURRENCY = 8
WARM_UP_SECONDS, PEAK_SECONDS = 3, 15


async def answered(setup: Rig, seconds: float, rate: float | None) -> list[Answer]:
    """Those that end after the warm-up. With no `rate`, callers just keep the worker full."""
    answers, start = [], time.monotonic() + WARM_UP_SECONDS
    async with session() as http:

        async def one() -> None:
            body = chat(16, random.randint(4, 12))
            answer = await ask(http, setup.router, setup.keys["tenant"], body)
            if time.monotonic() > start:
                answers.append(answer)

        async def keep_asking() -> None:
            while time.monotonic() < start + seconds:
                await one()

        tasks = [] if rate else [asyncio.create_task(keep_asking()) for _ in range(2 * CONCURRENCY)]
        due = time.monotonic()
        while (due := due + (random.expovariate(rate) if rate else 0.01)) < start + seconds:
            await asyncio.sleep(due - time.monotonic())
            tasks += [asyncio.create_task(one())] if rate else []
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return answers


async def measure(setup: Rig, seconds: float) -> None:
    peak = len(await answered(setup, PEAK_SECONDS, None)) / PEAK_SECONDS
    answers = await answered(setup, seconds, 10 * peak)
    good = [answer.seconds for answer in answers if answer.status == 200]
    refused = [1000 * answer.seconds for answer in answers if answer.status == 429]
    rate = len(good) / seconds
    print(f"at capacity: {peak:.1f} answers/s; at ten times: {rate:.1f} ({rate / peak:.0%})")
    print(f"answers: longest {max(good):.1f} s; the last 50, {percentile(good[-50:], 0.5):.1f} s")
    print(f"429: {len(refused)}; other failures: {len(answers) - len(good) - len(refused)}")
    if refused:
        print(f"429: median {percentile(refused, 0.5):.1f} ms, p99 {percentile(refused, 0.99):.1f}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=60)
options = parser.parse_args()
random.seed(0)
with rig(["tenant"], [f"--max-concurrency={CONCURRENCY}"], []) as running:
    asyncio.run(measure(running, options.seconds))
