"""Starts the routers and workers that a benchmark compares."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

CHAT = "/v1/chat/completions"
POLICIES = ["round_robin", "least_request", "prefix"]
# Installed from PyPI into an environment of their own, and found on PATH.
PEERS = {"vllm-router": ["vllm-router"], "smg": ["smg", "launch", "--disable-tokenizer-autoload"]}


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(process: psutil.Process) -> float:
    """User and system time, with that of its children, living or ended."""
    return sum(sum(member.cpu_times()[:4]) for member in family(process))


def resident_mb(process: psutil.Process) -> float:
    return sum(member.memory_info().rss for member in family(process)) / 1e6


@contextmanager
def running(command: Sequence[object], **environment: str) -> Iterator[psutil.Process]:
    process = psutil.Popen(
        [str(word) for word in command],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in family(process):
                member.kill()
        process.wait()


@contextmanager
def workers(script: str, count: int) -> Iterator[list[str]]:
    ports = free_ports(count)
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    with running([sys.executable, Path(__file__).with_name(script), *ports]):
        wait_for(urls[-1] + "/health")
        yield urls


@contextmanager
def routers(
    name: str, worker_urls: list[str], count: int = 1, flags: Sequence[str] = (), key: str = ""
) -> Iterator[dict[str, psutil.Process]]:
    """`name` is a peer or one of our policies. Yields the processes by their URL."""
    ports, started = free_ports(2 * count), {}
    with ExitStack() as stack:
        for port, metrics_port in zip(ports[:count], ports[count:], strict=True):
            if name in PEERS:
                command = [
                    *(*PEERS[name], "--policy", "cache_aware", "--log-level", "error"),
                    *("--prometheus-host", "127.0.0.1", "--prometheus-port", str(metrics_port)),
                    *("--worker-startup-check-interval", "1", "--worker-urls", *worker_urls),
                ]
            else:
                command = [sys.executable, "-m", "inferpool", "router", "--policy", name]
                command += [f"--worker={url}" for url in worker_urls]
            command += ["--host", "127.0.0.1", "--port", str(port), *flags]
            process = stack.enter_context(running(command, TOKIO_WORKER_THREADS="1"))
            started[f"http://127.0.0.1:{port}"] = process
        for url in started:
            wait_for(url + "/health")
            wait_for(url + CHAT, chat([{"role": "user", "content": "hi"}]), key)
        yield started


def chat(messages: Sequence[object], **more: object) -> bytes:
    body = {"model": "m", "stream": False, "messages": messages, "max_tokens": 128, **more}
    return json.dumps(body, separators=(",", ":")).encode()


def wait_for(url: str, body: bytes | None = None, key: str = "") -> None:
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    if key:
        request.add_header("authorization", f"Bearer {key}")
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(request, timeout=5) as response:
            response.read()
            return
        time.sleep(0.02)
    sys.exit(f"nothing answered at {url}")
