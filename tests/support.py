"""Real processes on real sockets, for every test folder."""

import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import typer

from inferpool.cli import app

ROOT = Path(__file__).parent.parent
INFERPOOL = [sys.executable, "-m", "inferpool"]
CHAT_MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "hf://Xenova/all-MiniLM-L6-v2"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=60):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s: {check}"
        time.sleep(0.05)
    return result


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def worker_flags(model, *arguments):
    """For a worker inside this process: the command's flags, with their defaults."""
    command = typer.main.get_group(app).commands["worker"]
    given = command.make_context("worker", [f"--model={model}", *map(str, arguments)]).params
    return {k: v for k, v in given.items() if v != () and not k.startswith("log_")}


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text()


@contextmanager
def serving(*arguments, wait_for="/ready", port=None, env=None):
    """Run `inferpool ARGUMENTS --port PORT` until the block ends."""
    port = port or free_port()
    command = [*INFERPOOL, *map(str, arguments), "--port", str(port)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as process,
    ):
        server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
        try:
            eventually(lambda: process.poll() is not None or answers(server.url + wait_for), 300)
            assert process.poll() is None, server.log
            yield server
        finally:
            process.kill()
