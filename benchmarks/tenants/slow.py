"""How long a server keeps callers that stop sending or reading, and what they cost it meanwhile."""

import json
import socket
import time
from contextlib import ExitStack

from rig import CHAT, Server, chat, rig

LONGEST_SECONDS = 150


def request(key: str, body: bytes, declared: int) -> bytes:
    head = f"POST {CHAT} HTTP/1.1\r\nhost: h\r\nx-api-key: {key}\r\ncontent-length: {declared}"
    return f"{head}\r\n\r\n".encode() + body


def stall(server: Server, sent: bytes, callers: int) -> str:
    with ExitStack() as stack:
        before = most = server.process.memory_info().rss
        start, ports = time.monotonic(), set()
        for _ in range(callers):
            caller = stack.enter_context(socket.socket())
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            caller.connect(("127.0.0.1", server.port))
            caller.sendall(sent)
            ports.add(caller.getsockname()[1])
        while ports and time.monotonic() < start + LONGEST_SECONDS:
            time.sleep(1)
            most = max(most, server.process.memory_info().rss)
            ports &= {each.raddr.port for each in server.process.net_connections() if each.raddr}
    seconds, more = time.monotonic() - start, (most - before) / 1e6
    return f"{len(ports)} of {callers} are left after {seconds:.0f} s, +{more:.0f} MB"


with rig(["slow"], [], []) as setup:
    key = setup.keys["slow"]
    wordy = json.dumps(chat(4, 900, logprobs=True, top_logprobs=20)).encode()
    for name, sent, callers in (
        ("half a head", request(key, b"", 0)[:30], 900),
        ("half a body", request(key, b" " * 50_000, 100_000), 200),
        ("never reads", request(key, wordy, len(wordy)), 1),
    ):
        for kind, server in (("router", setup.router), ("worker", setup.worker)):
            print(f"{name}, {kind}: {stall(server, sent, callers)}")
