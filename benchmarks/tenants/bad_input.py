"""What each kind of bad request costs a server, and another tenant that asks at the same time."""

import argparse
import asyncio
import gzip
import io
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
from rig import CHAT, Rig, Server, ask, chat, rig, session

MIB = 1 << 20
HELLO = chat(4, 1, stream=False)


def with_schema(schema: object) -> bytes:
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    return json.dumps(HELLO | {"response_format": form}).encode()


def bodies() -> Iterator[tuple[str, bytes]]:
    yield "gzip of 1 GiB", gzip.compress(b" " * (1024 * MIB), 1)
    yield "nested 100,000 deep", b'{"messages": ' + b"[" * 100_000
    yield "10 million empty objects", b'{"messages": [' + b"{}," * 10_000_000 + b"{}]}"
    many = [{"role": "user", "content": "a"}] * 800_000
    yield "800,000 messages", json.dumps(HELLO | {"messages": many}).encode()
    yield "49,000 messages", json.dumps(HELLO | {"messages": many[:49_000]}).encode()
    wrong = [{"role": "user", "content": [0] * 1_000_000}]
    yield "a million wrong parts", json.dumps(HELLO | {"messages": wrong}).encode()
    unknown = {f"f{n}": 0 for n in range(200_000)}
    yield "200,000 unknown fields", json.dumps(HELLO | unknown).encode()
    yield "prompt of 30 MiB", json.dumps(chat(5 * MIB, 1)).encode()
    fields = {f"p{n}": {"type": "string"} for n in range(900_000)}
    yield "schema of 27 MiB", with_schema({"type": "object", "properties": fields})
    fields = {f"p{n}": {"type": "string"} for n in range(30_000)}
    yield "schema of 30,000 fields", with_schema({"type": "object", "properties": fields})
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    steps["d40"] = {"anyOf": [{"minLength": 1}, {"maxLength": 9}]}  # type: ignore[list-item]
    yield "schema of 2^40 cases", with_schema({"$defs": steps, "$ref": "#/$defs/d0"})
    links = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(20_000)} | {"20000": {}}
    yield "chain of 20,000 references", with_schema({"$defs": links, "$ref": "#/$defs/0"})
    patterns = [{"type": "string", "pattern": f"[ab]*a[ab]{{{n}}}$"} for n in range(20, 60)]
    yield "40 patterns at once", with_schema({"allOf": patterns})
    pattern = "^((a{1000}){1000}){1000}$"
    yield "pattern of 10^9 letters", with_schema({"type": "string", "pattern": pattern})


def peak_megabytes(server: Server) -> float:
    """The most that it has held since the last call. Linux only."""
    folder = Path(f"/proc/{server.process.pid}")
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[0]
    (folder / "clear_refs").write_text("5")
    return int(kibibytes) * 1024 / 1e6


async def send(http: aiohttp.ClientSession, server: Server, key: str, body: bytes) -> str:
    headers = {"x-api-key": key} | ({"Content-Encoding": "gzip"} if body[0] == 0x1F else {})
    start = time.monotonic()
    async with http.post(server.url + CHAT, data=io.BytesIO(body), headers=headers) as response:
        return f"{response.status} after {time.monotonic() - start:.2f} s"


async def measure(setup: Rig, only: str) -> None:
    async with session() as http:
        await send(http, setup.worker, setup.keys["bad"], with_schema({}))
        usual = [await ask(http, setup.router, setup.keys["good"], HELLO) for _ in range(5)]
        print(f"the other tenant alone: {min(answer.seconds for answer in usual):.2f} s")
        for name, body in bodies():
            for kind, server in (("router", setup.router), ("worker", setup.worker)) * (
                only in name
            ):
                await asyncio.sleep(1)
                peak_megabytes(server)
                before, slowest = peak_megabytes(server), 0.0
                sending = asyncio.create_task(send(http, server, setup.keys["bad"], body))
                while not sending.done():
                    answer = await ask(http, server, setup.keys["good"], HELLO)
                    assert answer.status == 200, answer
                    slowest = max(slowest, answer.seconds)
                more = max(peak_megabytes(server) - before, 0)
                print(f"{name}, {kind}: {sending.result()}, +{more:.0f} MB; other: {slowest:.2f} s")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", default="", help="the cases whose names hold this text")
options = parser.parse_args()
with rig(["bad", "good"], [], []) as running:
    asyncio.run(measure(running, options.only))
