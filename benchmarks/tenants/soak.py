"""Good, bad and abandoned requests for a long time. Then: what do the servers still hold?"""

import argparse
import asyncio
import gzip
import random
import re
import time
from collections import Counter
from contextlib import suppress

import aiohttp
from rig import CHAT, Rig, Server, ask, chat, rig, session

from inferpool.keys import key_file

HELD = re.compile(
    r"^inferpool_\w+_(?:in_flight_requests|queued_requests|body_bytes|requests_running"
    r"|requests_queued|kv_cache_usage_ratio)\b\S* (\S+)$",
    re.MULTILINE,
)
EXPANDING = gzip.compress(b" " * (40 << 20))
# Long enough for the router to close its idle connections to the worker.
SETTLE_SECONDS = 30


async def bad_request(http: aiohttp.ClientSession, server: Server, key: str) -> None:
    body, encoding = random.choices(
        [(b'{"model": "chat", "messages": [', ""), (b"[" * 100_000, ""), (EXPANDING, "gzip")],
        [20, 20, 1],
    )[0]
    headers = {"x-api-key": key} | ({"Content-Encoding": encoding} if encoding else {})
    async with http.post(server.url + CHAT, data=body, headers=headers) as response:
        assert response.status in (400, 401, 413), response.status


async def stalled_upload(server: Server, key: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    head = f"POST {CHAT} HTTP/1.1\r\nhost: h\r\nx-api-key: {key}\r\ncontent-length: 9999\r\n\r\n"
    writer.write(head.encode())
    assert b" 408 " in await reader.readline()
    writer.close()


async def traffic(setup: Rig, seconds: float) -> Counter[str]:
    counts: Counter[str] = Counter()
    end = time.monotonic() + seconds
    async with session() as http, asyncio.TaskGroup() as group:

        async def burst() -> None:
            """More than the worker runs at once, from two tenants. One caller leaves early."""
            keys = random.choices(list(setup.keys.values()), [4, 1], k=4)
            bodies = [chat(8, 4, stream=random.random() < 0.7) for _ in keys]
            pairs = zip(keys, bodies, strict=True)
            asked = asyncio.gather(*(ask(http, setup.router, *pair) for pair in pairs))
            with suppress(TimeoutError):
                endless = ask(http, setup.router, keys[0], chat(8, 500))
                await asyncio.wait_for(endless, random.uniform(0, 0.6))
            counts.update(["abandoned", *(str(answer.status) for answer in await asked)])

        while time.monotonic() < end:
            await burst()
            for server in (setup.router, setup.worker):
                group.create_task(stalled_upload(server, setup.keys["a"]))
                for key in random.choices([*setup.keys.values(), "wrong"], k=10):
                    await bad_request(http, server, key)
                    await asyncio.sleep(0.15)
                counts.update(stalled=1, bad=10)
            stored = key_file.decode(setup.key_file.read_bytes())
            stored.tenants = {name: stored.tenants[name] for name in setup.keys}
            stored.add_key(f"passing-{counts.total()}")
            (draft := setup.key_file.with_suffix(".new")).write_bytes(stored.encode())
            draft.replace(setup.key_file)
    return counts


async def report(setup: Rig, when: str) -> None:
    await asyncio.sleep(SETTLE_SECONDS)
    for name, server in (("router", setup.router), ("worker", setup.worker)):
        megabytes, sockets = server.process.memory_info().rss / 1e6, server.process.num_fds()
        async with session() as http, http.get(f"{server.url}/metrics") as response:
            held = sum(map(float, HELD.findall(await response.text())))
        print(f"{when}, {name}: {megabytes:.1f} MB, {sockets} descriptors, {held:g} in flight")


async def measure(setup: Rig, minutes: float) -> None:
    await traffic(setup, 60)
    await report(setup, "before")
    print(dict(await traffic(setup, 60 * minutes)))
    await report(setup, "after")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=20)
options = parser.parse_args()
random.seed(0)
worker_flags = ["--max-concurrency=2", "--kv-cache-mib=96"]
with rig(["a", "b"], worker_flags, ["--max-body-mib=32"]) as running:
    asyncio.run(measure(running, options.minutes))
