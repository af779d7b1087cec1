"""What callers get when a worker is killed under load, behind each router.

Two real workers serve a tiny model, and one is killed with SIGKILL. Each kill meets a new router,
so that no router still shuns the other worker because of the kill before.
Run it from the repository's root, as `PYTHONPATH=. python benchmarks/router/worker_kill.py`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from processes import PEERS, free_ports, routers, running, wait_for

from tests.e2e.tiny_models import write_chat_model

LOAD = Path(__file__).parents[2] / "tests/e2e/scripts/mixed_load.py"
WORKER = Path(__file__).with_name("lenient_worker.py")
COLUMNS = ("whole", "failed", "damaged")


def one_kill(router: str, folder: Path, victim: int, seconds: float) -> dict[str, Any]:
    with ExitStack() as stack:
        ports = free_ports(2)
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        command = [sys.executable, WORKER, f"--model={folder}", "--name=m", "--precision=fp32"]
        workers = [
            stack.enter_context(running([*command, "--threads=1", f"--port={port}"]))
            for port in ports
        ]
        for url in urls:
            wait_for(url + "/ready")
        (url,) = stack.enter_context(routers(router, urls))
        command = [sys.executable, LOAD, url, "--model=m", "--kinds", "chat", "unstreamed"]
        load = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(load.kill)
        assert load.stdout is not None
        load.stdout.readline()
        time.sleep(seconds)
        workers[victim].kill()
        time.sleep(seconds)
        load.terminate()
        return dict(json.loads(load.stdout.read().splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=1.5, help="of load on each side of a kill")
    parser.add_argument("--routers", nargs="+", default=["prefix", *PEERS])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_chat_model(Path(folder))
        print(f"{'':12}", *(f"{column:>8}" for column in COLUMNS))
        for router in args.routers:
            tallies = [
                one_kill(router, Path(folder), turn % 2, args.seconds) for turn in range(args.kills)
            ]
            sums = (sum(tally[column] for tally in tallies) for column in COLUMNS)
            print(f"{router:12}", *(f"{count:8}" for count in sums), flush=True)
            problems = sum((Counter(tally["problems"]) for tally in tallies), Counter())
            for problem, count in problems.items():
                print(f"{count:8}  {problem}", file=sys.stderr)


if __name__ == "__main__":
    main()
