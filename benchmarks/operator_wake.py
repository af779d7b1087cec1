"""How long a request for a sleeping pool waits for its first token.

    python benchmarks/operator_wake.py ROUTER_URL NAMESPACE [--rounds 7]

It needs KUBECONFIG, a key in OPENAI_API_KEY, and the chart installed with a `modelCache`. The
pool's first start, which is not timed, fills that cache.
"""

import argparse
import asyncio
import os
import statistics
import time
from collections.abc import Callable

import aiohttp

from inferpool.api_server import log_in
from inferpool.names import POOL_LABEL
from inferpool_operator.kube.api import Api
from inferpool_operator.kube.kinds import DEPLOYMENT, POD, POOL, Kind
from inferpool_operator.objects import Json, Key, condition_of

NAME = "wake-benchmark"
SELECTOR = f"{POOL_LABEL}={NAME}"
SPEC = {"model": "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "autoscaling": {"idleSeconds": 2}}
BODY = {"model": NAME, "messages": [{"role": "user", "content": "Hello"}], "stream": True}
STAGES: dict[str, tuple[Kind, Callable[[Json], object]]] = {
    "Deployment scaled": (DEPLOYMENT, lambda deployment: deployment["spec"]["replicas"]),
    "pod ready": (POD, lambda pod: condition_of(pod, "Ready").get("status") == "True"),
}


async def asleep(api: Api, key: Key) -> None:
    async with asyncio.timeout(600):
        while True:
            ready = condition_of(await api.get(POOL, key) or {}, "Ready")
            pods = [page["items"] async for page in api.pages(POD, key.namespace, SELECTOR)]
            if ready.get("reason") == "Sleeping" and not any(pods):
                return
            await asyncio.sleep(0.5)


async def reached(api: Api, namespace: str, stage: str) -> float:
    kind, has_happened = STAGES[stage]
    async for event in api.watch(kind, namespace, SELECTOR, "", 120):
        if has_happened(event["object"]):
            return time.monotonic()
    raise TimeoutError(stage)


async def first_token(url: str) -> float:
    headers = {"x-api-key": os.environ.get("OPENAI_API_KEY", "")}
    async with (
        aiohttp.ClientSession(headers=headers, raise_for_status=True) as session,
        session.post(f"{url}/v1/chat/completions", json=BODY) as response,
    ):
        async for line in response.content:
            if b'"content":"' in line and b'"content":""' not in line:
                return time.monotonic()
    raise EOFError("the answer had no token")


async def measure(url: str, key: Key, rounds: int) -> None:
    api = Api(await log_in())
    await api.create(POOL, {"metadata": key._asdict(), "spec": SPEC})
    rows = []
    try:
        for _ in range(rounds):
            await asleep(api, key)
            stages = [asyncio.create_task(reached(api, key.namespace, stage)) for stage in STAGES]
            await asyncio.sleep(1)
            started = time.monotonic()
            rows.append([end - started for end in await asyncio.gather(*stages, first_token(url))])
    finally:
        await api.delete(POOL, key)
        await api.close()
    for stage, times in zip([*STAGES, "first token"], zip(*rows, strict=True), strict=True):
        print(f"{stage}: median {statistics.median(times):.2f} s, most {max(times):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("router_url")
    parser.add_argument("namespace")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    asyncio.run(measure(flags.router_url, Key(flags.namespace, NAME), flags.rounds))
