"""Workers with a bounded prefix cache, a cost for prefill, and steps that slow down in a batch.

Usage: python simulated_worker.py PORT [PORT ...]. Time passes by sleeping, so they need little CPU.
"""

import asyncio
import json
import sys
from array import array
from collections import OrderedDict

import msgspec
import uvloop
from aiohttp import web

# Characters stand for tokens, four to one.
BLOCK_CHARACTERS = 64
CACHE_BLOCKS = 2560
PREFILL_SECONDS_PER_BLOCK = 16 * 20e-6
STEP_SECONDS, SLOWDOWN_PER_REQUEST = 0.002, 0.05

INFO = {
    "object": "list",
    "data": [{"id": "m", "object": "model"}],
    "model_path": "m",
    "models": [{"id": "m", "capabilities": ["chat", "streaming"]}],
}


class Worker:
    def __init__(self, port: int) -> None:
        self.port = port
        self.cache: OrderedDict[int, None] = OrderedDict()
        self.prefilling = asyncio.Lock()
        self.running = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "POST":
            return web.json_response({**INFO, "load": {"running": self.running}})
        body = json.loads(await request.content.read())
        prompt = "".join(message["content"] for message in body["messages"])
        if request.path.endswith("/render"):
            return tokenized(prompt)
        self.running += 1
        try:
            return await self.generate(request, prompt, body["max_tokens"])
        finally:
            self.running -= 1

    async def generate(
        self, request: web.BaseRequest, prompt: str, tokens: int
    ) -> web.StreamResponse:
        blocks = chained_blocks(prompt)
        async with self.prefilling:
            cached = next((n for n, key in enumerate(blocks) if key not in self.cache), len(blocks))
            await asyncio.sleep((len(blocks) - cached) * PREFILL_SECONDS_PER_BLOCK)
            self.remember(blocks)
        await self.steps(1)
        headers = {"content-type": "text/event-stream", "x-inferpool-load": str(self.running - 1)}
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        report = {"choices": [], "worker": self.port, "blocks": len(blocks), "cached": cached}
        await response.write(f"data: {json.dumps(report)}\n\n".encode())
        for _ in range(tokens // 16):
            await self.steps(16)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def steps(self, count: int) -> None:
        await asyncio.sleep(count * STEP_SECONDS * (1 + SLOWDOWN_PER_REQUEST * self.running))

    def remember(self, blocks: list[int]) -> None:
        """Backwards, so that a prompt's end is evicted before its start."""
        for key in reversed(blocks):
            self.cache[key] = None
            self.cache.move_to_end(key)
        while len(self.cache) > CACHE_BLOCKS:
            self.cache.popitem(last=False)


def tokenized(prompt: str) -> web.Response:
    """vllm-router asks a worker for a prompt's tokens before it picks one."""
    tokens = array("I", prompt[: len(prompt) // 4 * 4].encode() or b"none").tolist()
    body = msgspec.json.encode({"token_ids": tokens})
    return web.Response(body=body, content_type="application/json")


def chained_blocks(prompt: str) -> list[int]:
    key = 0
    starts = range(0, len(prompt), BLOCK_CHARACTERS)
    return [key := hash((key, prompt[start : start + BLOCK_CHARACTERS])) for start in starts]


async def main() -> None:
    for port in map(int, sys.argv[1:]):
        server = web.Server(Worker(port).handle, handler_cancellation=True, access_log=None)
        await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
