"""A router and one worker with keys on, on loopback, and a caller that times its requests."""

import json
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from inferpool.keys.key_file import KeyFile

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "/v1/chat/completions"
WORDS = ["river", "stone", "light", "green", "small", "house", "water", "night", "field", "road"]


@dataclass
class Server:
    port: int
    process: psutil.Process

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


@dataclass
class Rig:
    router: Server
    worker: Server
    key_file: Path
    # By tenant.
    keys: dict[str, str]


@contextmanager
def _serving(*arguments: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "inferpool", *arguments, f"--port={port}"]
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    server = Server(port, process)
    try:
        for _ in range(3000):
            with suppress(OSError), urllib.request.urlopen(f"{server.url}/ready", timeout=5):
                break
            if process.poll() is not None:
                sys.exit(f"it did not start: {' '.join(command)}")
            time.sleep(0.1)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


@contextmanager
def rig(tenants: list[str], worker_flags: list[str], router_flags: list[str]) -> Iterator[Rig]:
    with ExitStack() as stack:
        file, stored = Path(stack.enter_context(tempfile.TemporaryDirectory()), "k"), KeyFile({})
        keys = {tenant: stored.add_key(tenant) for tenant in tenants}
        file.write_bytes(stored.encode())
        flags = [f"--model={MODEL}", "--name=chat", "--max-context=1024", "--threads=1"]
        worker = stack.enter_context(_serving("worker", f"--keys={file}", *flags, *worker_flags))
        flags = [f"--keys={file}", f"--worker={worker.url}", *router_flags]
        yield Rig(stack.enter_context(_serving("router", *flags)), worker, file, keys)


def session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=600)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


def chat(words: int, tokens: int, **more: object) -> dict[str, object]:
    """Each prompt is new, so that only the chat template comes from the cache."""
    messages = [{"role": "user", "content": " ".join(random.choices(WORDS, k=words))}]
    fields = {"max_tokens": tokens, "ignore_eos": True, "stream": True}
    return {"model": "chat", "messages": messages, **fields, **more}


@dataclass
class Answer:
    status: int
    first_byte_seconds: float
    seconds: float


async def ask(http: aiohttp.ClientSession, server: Server, key: str, body: object) -> Answer:
    """Our replies begin with their first token."""
    start, headers = time.monotonic(), {"Authorization": f"Bearer {key}"}
    async with http.post(server.url + CHAT, data=json.dumps(body), headers=headers) as response:
        first = time.monotonic() - start
        data = await response.read()
    if response.content_type == "text/event-stream" and not data.endswith(b"[DONE]\n\n"):
        sys.exit(f"a stream ended badly: {data[-300:]!r}")
    return Answer(response.status, first, time.monotonic() - start)


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]
