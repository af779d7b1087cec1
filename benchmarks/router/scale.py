"""The router's memory, start-up time and behaviour at size. Linux only."""

import asyncio
import base64
import http.client
import io
import random
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles
from urllib.parse import urlsplit

import aiohttp
import psutil
import uvloop
from processes import CHAT, POLICIES, chat, cpu_seconds, family, resident_mb, routers, workers

from inferpool.capabilities import Offer, OfferedModel
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Endpoint, Pool
from inferpool_router.metadata.needs import Needs
from inferpool_router.selection.picker import Picker
from inferpool_router.selection.policies import POLICIES as POLICY_CLASSES

MB = 1_000_000
STREAM = chat([{"role": "user", "content": "STREAM-ME"}], stream=True)
SLOW_STREAM = chat([{"role": "user", "content": "STREAM-ME SLOWLY"}], stream=True)


def with_content(content: object) -> bytes:
    return chat([{"role": "user", "content": content}])


def with_media(size: int) -> bytes:
    media = base64.b64encode(random.randbytes(size * 3 // 4)).decode()
    return with_content([{"type": "image_url", "image_url": {"url": "data:;base64," + media}}])


def pick_cost() -> None:
    """Each worker carries 8 requests, and each request has a key of its own."""
    requests = [
        Needs(frozenset(["chat"]), "m", affinity=random.getrandbits(32)) for _ in range(100_000)
    ]
    for policy in POLICIES:
        costs = []
        for count in (2, 10, 100, 1000):
            fleet, endpoints = Fleet(), [Endpoint(f"w{n}", f"http://w{n}") for n in range(count)]
            fleet.update([], endpoints, Pool(name="p", hold_seconds=0, outage_seconds=0))
            for worker in fleet.workers.values():
                fleet.admit(worker, Offer((OfferedModel("m", ("chat",)),)))
            picker = Picker(fleet, POLICY_CLASSES[policy])
            leases = [picker.pick(needs) for needs in requests[: 8 * count]]
            start = time.process_time()
            for number, needs in enumerate(requests):
                picker.release(leases[number % len(leases)])
                leases[number % len(leases)] = picker.pick(needs)
            costs.append(f"{count}: {(time.process_time() - start) * 1e6 / len(requests):.1f} µs")
        print(f"pick and release, {policy}, by workers:", ", ".join(costs))


async def open_streams(url: str, router: psutil.Process, count: int = 2000) -> None:
    gaps: list[float] = []

    async def stream(session: aiohttp.ClientSession, delay: float) -> bool:
        await asyncio.sleep(delay)
        async with session.post(url + CHAT, data=SLOW_STREAM) as response:
            body, last = await response.content.readany(), time.monotonic()
            async for piece in response.content.iter_any():
                gaps.append(time.monotonic() - last)
                body, last = body + piece, time.monotonic()
        return body.count(b"data: ") == 130

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        whole = asyncio.gather(*(stream(session, 2 * n / count) for n in range(count)))
        await asyncio.sleep(4)
        before = cpu_seconds(router)
        await asyncio.sleep(5)
        share, memory = (cpu_seconds(router) - before) / 5, resident_mb(router)
        print(
            f"{count} streams of 10 events/s: {sum(await whole)} whole, {share:.0%} of a core,",
            f"{memory:.0f} MB, p99 between events {quantiles(gaps, n=100)[98] * 1000:.0f} ms",
        )


def connect(url: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(urlsplit(url).netloc, blocksize=1 << 20)


def upload(url: str, body: bytes) -> int:
    connection = connect(url)
    connection.request("POST", CHAT, io.BytesIO(body), {"content-length": str(len(body))})
    return connection.getresponse().status


def longest_delay(url: str, stop: threading.Event) -> float:
    """By how much a stream of one event each 10 ms was held up at worst."""
    longest = 0.0
    while not stop.is_set():
        connection, last = connect(url), time.monotonic()
        connection.request("POST", CHAT, STREAM)
        for _ in connection.getresponse():
            longest, last = max(longest, time.monotonic() - last - 0.01), time.monotonic()
    return longest


def peak_mb(router: psutil.Process) -> float:
    status = Path(f"/proc/{router.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / MB


def childrens_peak_mb(router: psutil.Process, stop: threading.Event) -> float:
    """A forked reader shares the router's pages; this is what it has of its own."""
    peak = 0.0
    while not stop.wait(0.05):
        try:
            peak = max(peak, sum(child.memory_full_info().uss for child in family(router)[1:]) / MB)
        except psutil.Error:
            continue
    return peak


def large_body(name: str, body: bytes, worker_urls: list[str]) -> None:
    with routers("prefix", worker_urls) as started, ThreadPoolExecutor() as threads:
        ((url, router),), stop = started.items(), threading.Event()
        idle, delay = resident_mb(router), threads.submit(longest_delay, url, stop)
        children = threads.submit(childrens_peak_mb, router, stop)
        time.sleep(0.2)
        start = time.monotonic()
        status, seconds = upload(url, body), time.monotonic() - start
        stop.set()
        held = (peak_mb(router) - idle + children.result()) * MB / len(body)
        print(
            f"{name}: {status} in {seconds:.2f} s, held in {held:.2f} times its size,",
            f"delays a stream by {delay.result() * 1000:.0f} ms",
        )


def burst(worker_urls: list[str]) -> None:
    body, flags = with_media(50 * MB), ["--body-memory-mib", "256"]
    with routers("prefix", worker_urls, flags=flags) as started, ThreadPoolExecutor(40) as threads:
        ((url, router),) = started.items()
        statuses = list(threads.map(upload, [url] * 40, [body] * 40))
        print(
            f"40 uploads of 50 MB at once, budget 256 MiB: {statuses.count(200)} answered,",
            f"peak {peak_mb(router):.0f} MB",
        )


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with workers("mock_worker.py", 2) as urls:
        start = time.monotonic()
        with routers("prefix", urls) as started:
            ((url, router),) = started.items()
            print(f"ready in {time.monotonic() - start:.2f} s, {resident_mb(router):.0f} MB")
            uvloop.run(open_streams(url, router))
        large_body("100 MB of base64", with_media(100 * MB), urls)
        large_body("100 MB of text", with_content('a "word"\n' * (100 * MB // 12)), urls)
        part = {"type": "text", "text": "word"}
        large_body("100 MB of small parts", with_content([part] * (100 * MB // 30)), urls)
        burst(urls)
    pick_cost()


if __name__ == "__main__":
    main()
