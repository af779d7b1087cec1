"""CPU time that each router spends on one request, in front of two mock workers. Needs wrk.

All routers run at once and take the load in turns, so that they meet the same machine.
Every request carries an API key, which ours checks and the peers do not.
"""

import argparse
import base64
import random
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from processes import CHAT, PEERS, chat, cpu_seconds, resident_mb, routers, workers

RANDOM = random.Random(0)
WORDS = ["pod", "route", "token", "the", "a", "café", '"quoted"', "line\n", "cache", "model"]


def text(words: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=words))


def cases() -> dict[str, tuple[bytes, int]]:
    """Each case's request body and its number of connections."""
    turns = [{"role": ("user", "assistant")[i % 2], "content": text(180)} for i in range(101)]
    url = "data:image/png;base64," + base64.b64encode(RANDOM.randbytes(3 << 20)).decode()
    parts = [{"type": "text", "text": text(20)}, {"type": "image_url", "image_url": {"url": url}}]
    streamed = [{"role": "user", "content": "STREAM-ME " + text(150)}]
    return {
        "chat-1KB": (chat([{"role": "user", "content": text(150)}]), 32),
        "agent-128KB": (chat(turns), 16),
        "image-4MB": (chat([{"role": "user", "content": parts}]), 4),
        "stream-128ev": (chat(streamed, stream=True), 64),
    }


def measure(
    router: psutil.Process, url: str, body: bytes, connections: int, seconds: int, key: str
) -> float:
    """Microseconds of router CPU for each answered request; NaN where any request failed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        script = Path(folder, "post.lua")
        script.write_text(
            'wrk.method="POST"; wrk.headers["content-type"]="application/json"\n'
            f'wrk.headers["authorization"]="Bearer {key}"\n'
            f'wrk.body=io.open("{folder}/body","rb"):read("*a")\n'
        )
        load = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]
        before = cpu_seconds(router)
        report = subprocess.check_output([*load, url + CHAT], text=True)
        spent = cpu_seconds(router) - before
    answered = int(re.findall(r"(\d+) requests in", report)[0])
    if not answered or "Non-2xx" in report or "Socket errors" in report:
        return float("nan")
    return spent / answered * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", default=list(cases()))
    parser.add_argument("--routers", nargs="+", default=["prefix", *PEERS])
    parser.add_argument("--no-keys", action="store_true", help="ours checks none either")
    args = parser.parse_args()
    with ExitStack() as stack:
        urls = stack.enter_context(workers("mock_worker.py", 2))
        keys = f"{stack.enter_context(tempfile.TemporaryDirectory())}/keys.json"
        create = [sys.executable, "-m", "inferpool", "keys", "create", "bench", "--file", keys]
        key, started = subprocess.check_output(create, text=True).strip(), []
        for name in args.routers:
            flags = [] if name in PEERS or args.no_keys else ["--keys", keys]
            started += stack.enter_context(routers(name, urls, flags=flags, key=key)).items()
        print(f"{'CPU µs/request':16}", *(f"{name:>12}" for name in args.routers), "  ratio")
        for case in args.cases:
            load = cases()[case]
            rounds = [
                [measure(process, url, *load, args.seconds, key) for url, process in started]
                for _ in range(args.rounds)
            ]
            costs = [median(column) for column in zip(*rounds, strict=True)]
            ratios = sorted(row[0] / min(row[1:] or row) for row in rounds)
            print(f"{case:16}", *(f"{c:12.1f}" for c in costs), " ", *(f"{r:.2f}" for r in ratios))
        print(f"{'resident MB':16}", *(f"{resident_mb(process):12.0f}" for _, process in started))


if __name__ == "__main__":
    main()
