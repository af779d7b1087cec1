"""What callers get when a worker is killed under load, behind each router.

Two real workers serve a tiny model. One is killed with SIGKILL and started again.
Run it from the repository's root, as `PYTHONPATH=. python benchmarks/router/worker_kill.py`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from processes import PEERS, free_ports, routers, running, wait_for

from tests.e2e.tiny_models import write_chat_model

LOAD = Path(__file__).parents[2] / "tests/e2e/scripts/mixed_load.py"
WORKER = Path(__file__).with_name("lenient_worker.py")
COLUMNS = ("whole", "failed", "damaged", "slowest_seconds")


def tally_behind(router: str, folder: Path, kills: int, seconds: float) -> dict[str, object]:
    with ExitStack() as stack:

        def start(port: int) -> psutil.Process:
            flags = ["--name=m", "--precision=fp32", "--threads=1", f"--port={port}"]
            process = stack.enter_context(
                running([sys.executable, WORKER, *flags, "--model", folder])
            )
            wait_for(f"http://127.0.0.1:{port}/ready")
            return process

        ports = free_ports(2)
        workers = [start(port) for port in ports]
        (url,) = stack.enter_context(routers(router, [f"http://127.0.0.1:{p}" for p in ports]))
        command = [sys.executable, str(LOAD), url, "--model=m", "--kinds", "chat", "unstreamed"]
        load = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(load.kill)
        assert load.stdout is not None
        load.stdout.readline()
        for turn in range(kills):
            time.sleep(seconds)
            workers[turn % 2].kill()
            workers[turn % 2] = start(ports[turn % 2])
        time.sleep(seconds)
        load.terminate()
        return dict(json.loads(load.stdout.read().splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=4, help="of load around each kill")
    parser.add_argument("--routers", nargs="+", default=["prefix", *PEERS])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_chat_model(Path(folder))
        print(f"{'':12}", *(f"{column:>16}" for column in COLUMNS))
        for router in args.routers:
            tally = tally_behind(router, Path(folder), args.kills, args.seconds)
            print(f"{router:12}", *(f"{tally[column]:>16}" for column in COLUMNS), flush=True)
            print(tally["problems"] or "", file=sys.stderr)


if __name__ == "__main__":
    main()
