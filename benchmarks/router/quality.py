"""Cache hit rate and time to first token, with real routers in front of 8 simulated workers.

Each request goes to one of the routers at random, as it does behind a Service. No request has a
session header: routers must go by the prompt.
"""

import argparse
import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import quantiles

import aiohttp
import uvloop
from processes import CHAT, PEERS, POLICIES, chat, routers, workers

WORKERS, USERS, THINK_SECONDS, WARM_UP_SECONDS = 8, 64, 0.3, 3
# Messages and the number of tokens to generate, for one user's requests in turn.
Requests = Iterator[tuple[list[dict[str, str]], int]]


def message(role: str, characters: int, rng: random.Random) -> dict[str, str]:
    return {"role": role, "content": rng.randbytes(characters // 2).hex()}


def multi_turn(rng: random.Random) -> Requests:
    """Chats of 4 to 12 turns about a document, under one short system prompt."""
    system = message("system", 1000, random.Random(1))
    while True:
        messages = [system, message("user", rng.randint(2000, 10_000), rng)]
        for _ in range(rng.randint(4, 12)):
            yield messages, 32
            messages = [*messages, message("assistant", 400, rng), message("user", 400, rng)]


def hot_prompt(rng: random.Random) -> Requests:
    """Single questions under one long system prompt. Half are the very same question."""
    system, favourite = (
        message(*each, random.Random(2)) for each in [("system", 8000), ("user", 400)]
    )
    while True:
        yield [system, favourite if rng.random() < 0.5 else message("user", 400, rng)], 32


def mixed(rng: random.Random) -> Requests:
    """Nothing to cache: nine short requests to each long one."""
    while True:
        characters, tokens = (30_000, 256) if rng.random() < 0.1 else (600, 16)
        yield [message("user", characters, rng)], tokens


WORKLOADS = {"multi-turn": multi_turn, "hot-prompt": hot_prompt, "mixed": mixed}


async def run(workload: Callable[[random.Random], Requests], urls: list[str], seconds: int) -> str:
    counted_from = time.monotonic() + WARM_UP_SECONDS
    waits: list[float] = []
    totals: Counter[str] = Counter()
    by_worker: Counter[int] = Counter()

    async def user(session: aiohttp.ClientSession, number: int) -> None:
        rng = random.Random(f"{workload.__name__} {number}")
        for messages, tokens in workload(rng):
            await asyncio.sleep(rng.expovariate(1 / THINK_SECONDS))
            if (start := time.monotonic()) > counted_from + seconds:
                return
            body = chat(messages, stream=True, max_tokens=tokens)
            async with session.post(rng.choice(urls) + CHAT, data=body) as response:
                report = json.loads((await response.content.readline()).removeprefix(b"data: "))
                wait = time.monotonic() - start
                await response.read()
            if start > counted_from:
                waits.append(wait * 1000)
                totals.update(blocks=report["blocks"], cached=report["cached"])
                by_worker[report["worker"]] += 1

    headers = {"content-type": "application/json"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(user(session, number) for number in range(USERS)))
    percentiles = quantiles(waits, n=100)
    return (
        f"{totals['cached'] / totals['blocks']:6.1%} {percentiles[49]:7.1f} {percentiles[98]:7.1f}"
        f" {max(by_worker.values()) / len(waits):8.0%} {len(waits):8}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--routers", nargs="+", default=[*POLICIES, *PEERS])
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS))
    args = parser.parse_args()
    print(f"{'':31}{'hits':>6} {'p50 ms':>7} {'p99 ms':>7} {'busiest':>8} {'requests':>8}")
    for count in args.counts:
        for name in args.routers:
            with (
                workers("simulated_worker.py", WORKERS) as urls,
                routers(name, urls, count) as started,
            ):
                time.sleep(2)  # a peer may answer before it has registered every worker
                for workload in args.workloads:
                    row = uvloop.run(run(WORKLOADS[workload], list(started), args.seconds))
                    print(f"{workload:11} {count} x {name:14} {row}", flush=True)


if __name__ == "__main__":
    main()
