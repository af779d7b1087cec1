"""Keeps a worker's contract with no model, so that many can start at once on a small node.

It takes the worker's flags, and answers a chat with the words w0, w1, ... one every 50 ms.
"""

import argparse
import asyncio
import json
import signal
import time

from aiohttp import web

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--name", action="append")
parser.add_argument("--capability", action="append")
parser.add_argument("--drain-seconds", type=float)
parser.add_argument("--load-seconds", type=float, default=0)
flags, _ = parser.parse_known_args()


class Worker:
    def __init__(self):
        self.ready_at = self.last_busy = time.monotonic() + flags.load_seconds
        self.running = 0
        self.draining = False

    def idle_seconds(self):
        return 0 if self.running else time.monotonic() - self.last_busy

    async def live(self, _):
        return web.Response()

    async def ready(self, _):
        is_ready = time.monotonic() >= self.ready_at and not self.draining
        return web.Response(status=200 if is_ready else 503)

    async def capabilities(self, _):
        if time.monotonic() < self.ready_at:
            return web.Response(status=503)
        words = flags.capability or ["chat", "streaming"]
        models = [{"id": name, "capabilities": words} for name in flags.name]
        load = {"running": self.running, "idle_seconds": self.idle_seconds()}
        return web.json_response({"models": models, "load": load})

    async def chat(self, request):
        self.running += 1
        try:
            body = await request.json()
            words = [f"w{index} " for index in range(body.get("max_tokens", 1))]
            if not body.get("stream"):
                return web.json_response({"choices": [{"message": {"content": "".join(words)}}]})
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            for word in words:
                chunk = {"choices": [{"index": 0, "delta": {"content": word}}]}
                await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
                await asyncio.sleep(0.05)
            await response.write(b"data: [DONE]\n\n")
            return response
        finally:
            self.running -= 1
            self.last_busy = time.monotonic()


async def main():
    worker, stopping, app = Worker(), asyncio.Event(), web.Application()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    app.router.add_get("/live", worker.live)
    app.router.add_get("/ready", worker.ready)
    app.router.add_get("/v1/capabilities", worker.capabilities)
    app.router.add_post("/v1/chat/completions", worker.chat)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, port=8000).start()

    await stopping.wait()
    worker.draining, worker.last_busy = True, time.monotonic()
    deadline = time.monotonic() + flags.drain_seconds
    while worker.idle_seconds() < 1 and time.monotonic() < deadline:
        await asyncio.sleep(0.05)


asyncio.run(main())
