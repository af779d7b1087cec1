"""A worker over HTTP, timed in turns with a peer that runs in this process."""

import asyncio
import json
import re
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp

ROUNDS = 3
CHAT = "/v1/chat/completions"


@contextmanager
def worker(source: str) -> Iterator[str]:
    """Its address. The model is served as `m`, with this script's arguments as further flags."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"--model=hf://{source}", "--name=m", f"--port={port}", "--log-level=warning"]
    with subprocess.Popen(["inferpool", "worker", *flags, *sys.argv[1:]]) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/ready"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def chat_body(content: Any, tokens: int, **fields: Any) -> dict[str, Any]:
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "temperature": 0, "max_tokens": tokens, **fields}


def post(url: str, bodies: Sequence[dict[str, Any]], callers: int = 1) -> list[Any]:
    """The replies, in order. A body with a file is sent as a form."""

    async def run() -> list[Any]:
        connector = aiohttp.TCPConnector(limit=callers)
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:

            async def one(body: dict[str, Any]) -> Any:
                sent = {"data" if "file" in body else "json": {"model": "m", **body}}
                async with session.post(url, **sent) as response:
                    return json.loads(await response.read())

            return await asyncio.gather(*map(one, bodies))

    return asyncio.run(run())


def compare(
    case: str, amount: float, unit: str, rounds: int = ROUNDS, **sides: Callable[[int], Any]
) -> list[Any]:
    """Prints each side's median rate, and returns their last results. Each is told the round."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    results = {}
    for number in range(rounds):
        for name, side in sides.items():
            time.sleep(0.3)  # the other side's threads stop spinning
            started = time.perf_counter()
            results[name] = side(number)
            seconds[name].append(time.perf_counter() - started)
    rates = {name: amount / statistics.median(times) for name, times in seconds.items()}
    ours = rates.pop("ours")
    peers = "; ".join(f"{name} {rate:.3g} ({ours / rate:.1f}x)" for name, rate in rates.items())
    print(f"{case}, {unit}: ours {ours:.4g}; {peers}", flush=True)
    return list(results.values())


def sentences() -> list[str]:
    """English prose that every Python has: the sentences of its language reference."""
    from pydoc_data.topics import topics

    found = (s for text in topics.values() for s in " ".join(text.split()).split(". "))
    plain = (f"{s}." for s in found if re.fullmatch(r"[A-Z][A-Za-z ,’“”()-]{30,250}", s))
    return list(dict.fromkeys(plain))


def word_error_rate(said: str, heard: str) -> float:
    first, second = (
        "".join(c for c in text.lower() if c.isalnum() or c == " ").split()
        for text in (said, heard)
    )
    row = list(range(len(second) + 1))
    for count, word in enumerate(first, 1):
        above, row = row, [count]
        for place, other in enumerate(second):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[-1] + 1))
    return row[-1] / len(first)
