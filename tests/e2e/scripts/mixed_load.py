"""Steady, seeded load that checks every answer against one from before any fault. It never retries.

Prints its tally as a line of JSON twice a second, and a last one with `"ended": true` on SIGTERM.
The API key is in API_KEY.
"""

import argparse
import asyncio
import json
import math
import os
import random
import signal
from collections import Counter
from typing import NamedTuple

import aiohttp

LONGEST_SECONDS = 1800
CASES_OF_A_KIND = 10
WORDS = ["pod", "route", "token", "the", "café", "東京", "cache", "model"]
ROUTES = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "unstreamed": "/v1/chat/completions",
    "embeddings": "/v1/embeddings",
}


class Failed(Exception):
    """The caller was told, or could tell, that it has no whole answer."""


class Answer(NamedTuple):
    content: str | list[float]
    tokens: int
    ids: int = 1

    def matches(self, other):
        if isinstance(self.content, str):
            return self == other
        return self.tokens == other.tokens and math.dist(self.content, other.content) < 1e-3


def body_of(kind, rng, model, tokens):
    text = " ".join(rng.choices(WORDS, k=rng.randint(2, 12)))
    messages = [{"role": "user", "content": text}]
    drawn = {"max_tokens": tokens, "temperature": 1, "top_k": 4, "seed": rng.randrange(1000)}
    return {
        "chat": {"model": model, "messages": messages, **drawn},
        "completions": {"model": model, "prompt": text, **drawn},
        "messages": {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0},
        "responses": {
            "model": model,
            "input": text,
            "max_output_tokens": tokens,
            "temperature": 0,
        },
        "unstreamed": {"model": model, "messages": messages, **drawn},
        "embeddings": {"model": "embed", "input": text},
    }[kind]


def whole(kind, reply):
    usage = reply["usage"]
    if kind == "embeddings":
        return Answer(reply["data"][0]["embedding"], usage["prompt_tokens"])
    if kind in ("messages", "responses"):
        items = reply.get("output", [reply])
        text = "".join(part["text"] for item in items for part in item["content"])
        return Answer(text, usage["output_tokens"])
    choice = reply["choices"][0]
    text = choice["text"] if kind == "completions" else choice["message"]["content"]
    return Answer(text, usage["completion_tokens"])


def streamed(kind, text):
    data = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    events = [json.loads(item) for item in data if item != "[DONE]"]
    end = data[-1] if data[-1:] == ["[DONE]"] else events and events[-1].get("type")
    if end not in ("[DONE]", "message_stop", "response.completed", "response.incomplete"):
        raise Failed(f"the stream ends with {text[-300:]!r}")
    if errors := [event for event in events if event.get("error")]:
        raise Failed(str(errors[0]))
    if kind == "messages":
        said = (e["delta"]["text"] for e in events if e["type"] == "content_block_delta")
        starts = sum(event["type"] == "message_start" for event in events)
        return Answer("".join(said), events[-2]["usage"]["output_tokens"], starts)
    if kind == "responses":
        said = (e["delta"] for e in events if e["type"] == "response.output_text.delta")
        ids = {event["response"]["id"] for event in events if "response" in event}
        return Answer("".join(said), events[-1]["response"]["usage"]["output_tokens"], len(ids))
    choices = (choice for event in events for choice in event["choices"])
    said = (c["text"] if kind == "completions" else c["delta"].get("content", "") for c in choices)
    ids = {event["id"] for event in events}
    return Answer("".join(said), events[-1]["usage"]["completion_tokens"], len(ids))


async def ask(session, kind, body, stream):
    if stream:
        counted = {"stream_options": {"include_usage": True}}
        body = body | {"stream": True} | (counted if kind in ("chat", "completions") else {})
    try:
        async with session.post(ROUTES[kind], json=body) as response:
            text = await response.text()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Failed(repr(error)) from None
    if response.status != 200:
        raise Failed(f"{response.status} {text[:300]}")
    return streamed(kind, text) if stream else whole(kind, json.loads(text))


async def run(session, flags):
    rng, stopping = random.Random(flags.seed), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    asyncio.get_running_loop().call_later(LONGEST_SECONDS, stopping.set)
    kinds = flags.kinds * CASES_OF_A_KIND
    cases = [(kind, body_of(kind, rng, flags.model, flags.tokens)) for kind in kinds]
    expected = await asyncio.gather(*(ask(session, *case, stream=False) for case in cases))
    tally, problems = Counter(whole=0, failed=0, damaged=0, slowest_seconds=0), Counter()

    async def keep_asking(rng):
        now = asyncio.get_running_loop().time
        while not stopping.is_set():
            place, began = rng.randrange(len(cases)), now()
            kind, body = cases[place]
            try:
                answer = await ask(session, kind, body, kind not in ("unstreamed", "embeddings"))
                verdict = "whole" if answer.matches(expected[place]) else "damaged"
            except Failed as error:
                verdict, answer = "failed", error
            except (LookupError, TypeError, ValueError) as error:
                verdict, answer = "damaged", error
            tally[verdict] += 1
            tally["slowest_seconds"] = max(tally["slowest_seconds"], round(now() - began, 1))
            if verdict != "whole":
                problems[f"{kind} {verdict}: {answer!r}"[:500]] += 1
                await asyncio.sleep(0.1)

    callers = asyncio.gather(
        *(keep_asking(random.Random(rng.random())) for _ in range(flags.callers))
    )
    while not callers.done():
        await asyncio.wait([callers], timeout=0.5)
        shown = dict(problems.most_common(20))
        print(json.dumps({**tally, "problems": shown, "ended": callers.done()}), flush=True)
    await callers


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--model", default="chat")
    parser.add_argument("--kinds", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--callers", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    headers = {"Authorization": f"Bearer {os.environ.get('API_KEY', '-')}"}
    timeout = aiohttp.ClientTimeout(total=120)
    async with aiohttp.ClientSession(flags.url, headers=headers, timeout=timeout) as session:
        await run(session, flags)


asyncio.run(main())
