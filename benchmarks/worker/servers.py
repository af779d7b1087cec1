"""Our worker and llama-server as processes on loopback."""

import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from inferpool_worker.limits import cpu_count
from tests.support import Server, answers, eventually, free_port, serving

_MANY_SLOTS = ["-np", "32", "-c", "65536", "--no-kv-unified"]
LLAMA_SETTINGS = {
    "default": [],
    "32-slots": _MANY_SLOTS,
    "speculating": [*_MANY_SLOTS, "--spec-type", "ngram-simple"],
}


def worker(model: str, *flags: object) -> AbstractContextManager[Server]:
    return serving("worker", "--model", model, "--name", "m", *flags)


@contextmanager
def llama_server(program: str, gguf: str, setting: str) -> Iterator[str]:
    port = free_port()
    flags = ["-m", gguf, "--alias", "m", "--host", "127.0.0.1", "--port", str(port)]
    command = [program, *flags, "-t", str(cpu_count()), *LLAMA_SETTINGS[setting]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: answers(f"http://127.0.0.1:{port}/health"))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def metric(url: str, name: str) -> float:
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        lines = reply.read().decode().splitlines()
    return sum(float(x.split()[-1]) for x in lines if x.startswith(f"inferpool_worker_{name}"))
