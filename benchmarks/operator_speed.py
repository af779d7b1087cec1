"""How fast the operator makes a pool's objects, and in how much memory.

    python benchmarks/operator_speed.py [--pools 500]

Give it, in KUBECONFIG, a throwaway control plane with no node and no operator. It installs the CRD,
starts an operator as a process, and works in a namespace of its own.
"""

import argparse
import asyncio
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from inferpool.api_server import log_in
from inferpool.names import POOL_LABEL
from inferpool_operator.kube.api import Api
from inferpool_operator.kube.kinds import DEPLOYMENT, POOL, Kind
from inferpool_operator.objects import Json

CRDS = Path(__file__).parent.parent / "crds"
SINGLES = 20
REST_SECONDS = 10


class Arrivals:
    """When each object of a kind was first seen; for a pool, first seen with a status."""

    def __init__(self, api: Api, kind: Kind, namespace: str) -> None:
        self.times: dict[str, float] = {}
        self._news = asyncio.Event()
        self.task = asyncio.create_task(self._follow(api, kind, namespace))

    async def _follow(self, api: Api, kind: Kind, namespace: str) -> None:
        selector = "" if kind == POOL else POOL_LABEL
        while True:  # in a burst, the server drops a watch that falls behind
            async for event in api.watch(kind, namespace, selector, "", 600):
                if kind != POOL or "status" in event["object"]:
                    self.times.setdefault(event["object"]["metadata"]["name"], time.monotonic())
                    self._news.set()

    async def last_of(self, names: list[str]) -> float:
        async with asyncio.timeout(60):
            while not self.times.keys() >= set(names):
                self._news.clear()
                await self._news.wait()
        return max(self.times[name] for name in names)


def pool(namespace: str, name: str) -> Json:
    return {"metadata": {"namespace": namespace, "name": name}, "spec": {"model": "hf://a/b"}}


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def measure(namespace: str, count: int, operator: psutil.Process) -> None:
    api = Api(await log_in())
    deployments = Arrivals(api, DEPLOYMENT, namespace)

    async def one(name: str) -> float:
        started = time.monotonic()
        await api.create(POOL, pool(namespace, name))
        return await deployments.last_of([name]) - started

    await one("first")  # waits for the operator to start
    await asyncio.sleep(3)
    delays = []
    for index in range(SINGLES):
        delays.append(1000 * await one(f"single-{index}"))
        await asyncio.sleep(0.2)
    print(f"apply to Deployment: median {statistics.median(delays):.0f} ms, most {max(delays):.0f}")

    statuses = Arrivals(api, POOL, namespace)
    names = [f"pool-{index}" for index in range(count)]
    started, used = time.monotonic(), cpu_seconds(operator)
    await asyncio.gather(*(api.create(POOL, pool(namespace, name)) for name in names))
    print(f"{count} pools applied: {time.monotonic() - started:.1f} s")
    print(f"all have a Deployment: {await deployments.last_of(names) - started:.1f} s")
    # The status is written after all of a pool's children.
    print(f"all have every child and a status: {await statuses.last_of(names) - started:.1f} s")

    quiet = time.monotonic() + 120
    while time.monotonic() < quiet:  # until Kubernetes has made the pods, and the news is in
        before = cpu_seconds(operator)
        await asyncio.sleep(3)
        if cpu_seconds(operator) - before < 0.05:
            break
    print(f"operator CPU until all is quiet: {cpu_seconds(operator) - used:.1f} s")
    used = cpu_seconds(operator)
    await asyncio.sleep(REST_SECONDS)
    print(f"operator CPU at rest: {(cpu_seconds(operator) - used) / REST_SECONDS:.1%}")
    print(f"operator peak memory: {peak_megabytes(operator):.0f} MB")
    deployments.task.cancel()
    statuses.task.cancel()
    await api.close()


def kubectl(*arguments: str) -> None:
    subprocess.run(["kubectl", *arguments], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=500)
    count, namespace = parser.parse_args().pools, f"operator-speed-{secrets.token_hex(3)}"
    kubectl("apply", "-f", str(CRDS))
    kubectl("create", "namespace", namespace)
    command = ["-m", "inferpool", "operator", f"--namespace={namespace}", "--log-level=warning"]
    with psutil.Popen([sys.executable, *command]) as operator:
        try:
            kubectl("wait", "--for=condition=Established", "-f", str(CRDS))
            asyncio.run(measure(namespace, count, operator))
        finally:
            operator.terminate()
            kubectl("delete", "namespace", namespace, "--wait=false")


if __name__ == "__main__":
    main()
