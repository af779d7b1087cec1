"""One tenant's time to first token, alone and while another floods the same worker."""

import argparse
import asyncio
import random
import time

from rig import Rig, Server, ask, chat, percentile, rig, session

PROMPT_WORDS = (16, 200)


async def first_tokens(setup: Rig, server: Server, words: int, count: int) -> list[float]:
    async with session() as http:
        seconds = []
        for _ in range(count):
            await asyncio.sleep(random.uniform(0.05, 0.25))
            answer = await ask(http, server, setup.keys["quiet"], chat(words, 2))
            assert answer.status == 200, answer
            seconds.append(answer.first_byte_seconds)
        return seconds


async def measure(setup: Rig, server: Server, callers: int, count: int) -> None:
    await first_tokens(setup, server, 16, 2)
    alone = [await first_tokens(setup, server, words, count) for words in PROMPT_WORDS]
    answered: list[float] = []
    async with session() as http:

        async def flood() -> None:
            for _ in range(1000):
                body = chat(100, random.randint(16, 64))
                if (await ask(http, server, setup.keys["flood"], body)).status == 200:
                    answered.append(time.monotonic())
                else:
                    await asyncio.sleep(1)

        flooding = [asyncio.create_task(flood()) for _ in range(callers)]
        await asyncio.sleep(4)
        start = time.monotonic()
        await asyncio.sleep(12)
        joined = time.monotonic()
        flooded = [await first_tokens(setup, server, words, count) for words in PROMPT_WORDS]
        for task in flooding:
            task.cancel()
        await asyncio.wait(flooding)
    for name, since, until in (("alone", start, joined), ("beside it", joined, time.monotonic())):
        rate = sum(since <= moment < until for moment in answered) / (until - since)
        print(f"the flood, {name}: {rate:.1f} answers/s")
    for words, quiet, loud in zip(PROMPT_WORDS, alone, flooded, strict=True):
        for name, share in (("median", 0.5), ("p90", 0.9)):
            before, after = 1000 * percentile(quiet, share), 1000 * percentile(loud, share)
            ratio = after / before
            print(f"{words} words, {name}: {before:.0f} ms alone, {after:.0f} ms, {ratio:.2f}x")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--callers", type=int, default=400, help="of the flooding tenant")
parser.add_argument("--requests", type=int, default=20, help="of the quiet one, for each figure")
parser.add_argument("--direct", action="store_true", help="call the worker, as a sidecar does")
options = parser.parse_args()
random.seed(0)
with rig(["quiet", "flood"], [], ["--max-queue=256"]) as running:
    target = running.worker if options.direct else running.router
    asyncio.run(measure(running, target, options.callers, options.requests))
