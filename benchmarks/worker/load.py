"""Workloads for any OpenAI-compatible server that serves its model as "m"."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import aiohttp
import msgspec

WORDS = (  # noqa: SIM905
    "river stone market winter engine garden letter window doctor bridge summer table paper music "
    "forest city teacher morning island train story money school light water horse field road"
).split()
SAMPLED = {"temperature": 0.8, "top_p": 0.95}


@dataclass
class Run:
    http: aiohttp.ClientSession
    url: str
    rng: random.Random
    tokens: int = 0
    seconds: float = 0
    # For each request, when it was sent and when each piece of its text came.
    times: list[list[float]] = field(default_factory=list)

    @property
    def speed(self) -> float:
        return self.tokens / self.seconds

    def text(self, words: int) -> str:
        return " ".join(self.rng.choices(WORDS, k=words))

    async def generate(self, route: str, max_tokens: int, **fields: object) -> str:
        body = {"model": "m", "temperature": 0, "max_tokens": max_tokens, "ignore_eos": True}
        body |= {"stream": True, "stream_options": {"include_usage": True}, **fields}
        times, pieces, tokens = [time.perf_counter()], [], 0
        self.times.append(times)
        async with self.http.post(f"{self.url}/v1/{route}", json=body) as reply:
            async for line in reply.content:
                event = msgspec.json.decode(line[6:]) if line.startswith(b"data: {") else {}
                tokens = (event.get("usage") or {}).get("completion_tokens", tokens)
                for choice in event.get("choices", []):
                    if piece := choice.get("text") or choice.get("delta", {}).get("content"):
                        times.append(time.perf_counter())
                        pieces.append(piece)
        if tokens < max_tokens:
            raise RuntimeError(f"{self.url} gave {tokens} of {max_tokens} tokens")
        self.tokens += tokens
        return "".join(pieces)


Case = Callable[[Run], Awaitable[object]]


def timed(case: Case, url: str, seed: object) -> Run:
    async def go() -> Run:
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=1800)
        async with aiohttp.ClientSession(
            connector=connector, timeout=timeout, raise_for_status=True
        ) as http:
            run, started = Run(http, url, random.Random(str(seed))), time.perf_counter()
            await case(run)
            run.seconds = time.perf_counter() - started
            return run

    return asyncio.run(go())


async def chat(run: Run, users: int, max_tokens: int, words: int = 24, **fields: object) -> None:
    """Unrelated questions with sampled answers: nothing to reuse or to predict."""
    asks = [[{"role": "user", "content": f"Write about: {run.text(words)}"}] for _ in range(users)]
    fields = SAMPLED | fields
    await asyncio.gather(
        *(run.generate("chat/completions", max_tokens, messages=ask, **fields) for ask in asks)
    )


async def agents(run: Run, stagger_seconds: float = 0.25) -> None:
    """Twelve conversations of three turns that share a long system prompt."""
    system = {"role": "system", "content": run.text(800)}

    async def converse(delay: float, questions: list[str]) -> None:
        await asyncio.sleep(delay)
        messages = [system]
        for question in questions:
            messages.append({"role": "user", "content": question})
            answer = await run.generate("chat/completions", 24, messages=messages)
            messages.append({"role": "assistant", "content": answer})

    scripts = [[run.text(20) for _ in range(3)] for _ in range(12)]
    await asyncio.gather(*(converse(i * stagger_seconds, s) for i, s in enumerate(scripts)))


async def rewrite(run: Run) -> None:
    """An answer that mostly repeats its prompt, as code edits and quotations do."""
    lines = [f"{run.text(1)}_{i} = load('{run.text(3)}')\n" for i in range(16)]
    prompt = f"# old.py\n{''.join(lines)}\n# new.py, a copy of old.py\n{''.join(lines[:2])}"
    await run.generate("completions", 128, prompt=prompt)


async def fill_cache(run: Run) -> None:
    """Touches the KV memory of SmolLM2 once, as llama-server does when it starts."""
    for _ in range(6):
        await chat(run, 32, 1, words=230)


USUAL_CASES: dict[str, Case] = {
    "chat-1": lambda run: chat(run, 1, 192),
    "chat-8": lambda run: chat(run, 8, 96),
    "chat-32": lambda run: chat(run, 32, 48),
    "agents": agents,
    "rewrite": rewrite,
}
CASES = USUAL_CASES | {"long-context": lambda run: chat(run, 1, 192, words=4000)}


def decoding_speed(url: str, streams: int, prompt_bytes: int, max_tokens: int) -> float:
    """Tokens a second while all streams are past their prompts and none has ended."""

    async def case(run: Run) -> None:
        prompts = [run.text(prompt_bytes)[:prompt_bytes] for _ in range(streams)]
        await asyncio.gather(
            *(run.generate("completions", max_tokens, prompt=p, **SAMPLED) for p in prompts)
        )

    run = timed(case, url, random.random())
    start, end = max(times[1] for times in run.times), min(times[-1] for times in run.times)
    pieces = [moment for times in run.times for moment in times[1:]]
    share = sum(start < moment <= end for moment in pieces) / len(pieces)
    return run.tokens * share / (end - start)
