"""Times what users call, at a usual size and at ten times that, one request at a time.

Usage: python -m benchmarks.routes [routes] [pages] [commands] [loads]. Needs espeak-ng.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil
import yaml
from huggingface_hub import constants

from benchmarks.media.harness import sentences
from benchmarks.worker.random_model import write_model
from inferpool_worker.arrays import Floats
from tests.support import CHAT_MODEL, EMBEDDING_MODEL, INFERPOOL, serving
from tests.worker.media import files as media

Json = dict[str, Any]

ROUNDS = 3
SCALES = (1, 10)
CHAT = "/v1/chat/completions"
MODELS = {
    "chat": CHAT_MODEL,
    "vision": "hf://HuggingFaceTB/SmolVLM-256M-Instruct",
    "embed": EMBEDDING_MODEL,
    "rerank": "hf://cross-encoder/ms-marco-MiniLM-L6-v2",
    "whisper": "hf://openai/whisper-tiny",
    "piper": "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium",
    "t5": "hf://google-t5/t5-small",
}
# Every round has new text, pictures and sound, so that no cache answers.
RANDOM = random.Random(0)
SENTENCES = sentences()


def words(count: int) -> str:
    return " ".join(" ".join(RANDOM.sample(SENTENCES, count // 5 + 1)).split()[:count])


def token_ids(count: int) -> list[int]:
    return RANDOM.choices(range(100, 40_000), k=count)


def chat(*content: Json | str, model: str = "chat", tokens: int = 1, **fields: object) -> Json:
    lengths = {"max_tokens": tokens, "min_tokens": tokens}
    return {"model": model, "messages": media.asking(*content), **lengths, **fields}


def picture(megapixels: float) -> Json:
    side = round(1000 * megapixels**0.5)
    blurred = media.noise(side // 8, side // 8, RANDOM.getrandbits(32)).resize((side, side))
    return media.image_part(media.image_file(blurred, "JPEG"), detail="low")


def video(seconds: int) -> Json:
    frames = [media.noise(64, 48, RANDOM.getrandbits(32)) for _ in range(4 * seconds)]
    return media.video_part(media.video_file([frame.resize((640, 480)) for frame in frames]))


def speech_form(speech: Floats, seconds: int) -> Json:
    start = RANDOM.randrange(len(speech) - seconds * media.RATE)
    sound = speech[start : start + seconds * media.RATE]
    return {"model": "whisper", "file": media.audio_file(sound)}


def tools(count: int) -> list[Json]:
    schema = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    names = [f"tool_{RANDOM.getrandbits(24)}" for _ in range(count)]
    return [{"type": "function", "function": {"name": n, "parameters": schema}} for n in names]


def json_format(fields: int) -> Json:
    names = [f"field_{RANDOM.getrandbits(24)}" for _ in range(fields)]
    schema = {"properties": {name: {"type": "string"} for name in names}, "required": names}
    return {"type": "json_schema", "json_schema": {"name": "form", "schema": schema}}


def responses(n: int) -> Json:
    lengths = {"max_output_tokens": 16 * n, "min_tokens": 16 * n}
    return {"model": "chat", "input": words(50 * n), **lengths}


def generate(n: int) -> Json:
    lengths = {"max_tokens": 16 * n, "sampling_config": {"min_tokens": 16 * n}}
    return {"model": "chat", "input_token_ids": token_ids(64 * n), **lengths}


# A route, its usual size, and the body at `n` times that.
BOTH = "50 words in, 16 tokens out"
CASES: list[tuple[str, str, Callable[[int], Json]]] = [
    (CHAT, "200 words in, 1 token out", lambda n: chat(words(200 * n))),
    (CHAT, "32 tokens out", lambda n: chat(words(10), tokens=32 * n)),
    (CHAT, "32 tokens out, streamed", lambda n: chat(words(10), tokens=32 * n, stream=True)),
    (CHAT, "4 tools", lambda n: chat("Hi", tools=tools(4 * n), tool_choice="required")),
    (CHAT, "A schema of 5 fields", lambda n: chat("Hi", response_format=json_format(5 * n))),
    (CHAT, "An image of 1 megapixel, low detail", lambda n: chat(picture(n), model="vision")),
    (CHAT, "A video of 1 s", lambda n: chat(video(n), model="vision")),
    (CHAT, "T5, 20 words in, 16 out", lambda n: chat(words(20 * n), model="t5", tokens=16 * n)),
    (
        "/v1/completions",
        BOTH,
        lambda n: {
            "model": "chat",
            "prompt": words(50 * n),
            "max_tokens": 16 * n,
            "min_tokens": 16 * n,
        },
    ),
    ("/v1/messages", BOTH, lambda n: chat(words(50 * n), tokens=16 * n)),
    ("/v1/responses", BOTH, responses),
    ("/v1/generate", "64 tokens in, 16 out", generate),
    ("/tokenize", "200 words", lambda n: {"model": "chat", "prompt": words(200 * n)}),
    ("/detokenize", "250 tokens", lambda n: {"model": "chat", "tokens": token_ids(250 * n)}),
    (
        "/v1/embeddings",
        "8 texts of 50 words",
        lambda n: {"model": "embed", "input": [words(50) for _ in range(8 * n)]},
    ),
    (
        "/v1/rerank",
        "8 documents of 50 words",
        lambda n: {
            "model": "rerank",
            "query": words(8),
            "documents": [words(50) for _ in range(8 * n)],
        },
    ),
    ("/v1/audio/speech", "20 words", lambda n: {"model": "piper", "input": words(20 * n)}),
    (f"/explain{CHAT}", "200 words", lambda n: chat(words(200 * n))),
]


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def row(*labels: str, times: list[float]) -> None:
    """In milliseconds, and with their ratio."""
    shown = [f"{1000 * each:,.{0 if each >= 0.01 else 1}f}" for each in times]
    shown += [f"{times[1] / times[0]:.1f}"] if len(times) == 2 else ["", ""]
    print(f"| {' | '.join([*labels, *shown])} |", flush=True)


def pool(name: str, model: str, **spec: object) -> Json:
    kind = {"apiVersion": "inferpool.dev/v1alpha1", "kind": "InferencePool"}
    return kind | {"metadata": {"name": name}, "spec": {"model": model, **spec}}


def client(url: str) -> httpx.Client:
    def check(reply: httpx.Response) -> None:
        if reply.is_error:
            sys.exit(f"{reply.url}: {reply.read().decode()}")

    return httpx.Client(base_url=url, timeout=120, event_hooks={"response": [check]})


def routes(folder: Path) -> None:
    (file := folder / "pools.yaml").write_text(
        yaml.dump_all(pool(*each) for each in MODELS.items())
    )
    heading("Route", "Usual size", "Usual, ms", "Ten times, ms", "Ratio")
    with serving("up", file) as server, client(server.url) as http:

        def send(path: str, body: Json) -> float:
            form = "file" in body and {"files": {"file": body.pop("file")}, "data": body}
            request = http.build_request("POST", path, **form or {"json": body})
            return seconds_of(lambda: http.send(request))

        spoken = http.post("/v1/audio/speech", json={"model": "piper", "input": words(350)})
        speech = media.samples(spoken.content)
        hearing = [
            (f"/v1/audio/{task}", "10 s of speech", lambda n: speech_form(speech, 10 * n))
            for task in ("transcriptions", "translations")
        ]
        for path, size, body in (*CASES, *hearing):
            times = [median(send(path, body(n)) for _ in range(ROUNDS)) for n in SCALES]
            row(f"`{path}`", size, times=times)

        def session() -> None:
            made = http.post("/v1/sessions", json={"model": "chat"}).json()
            http.delete(f"/v1/sessions/{made['id']}")

        times = [median(seconds_of(session) for _ in range(ROUNDS))]
        row("`/v1/sessions`", "Start one, and end it", times=times)


@contextmanager
def routers(folder: Path) -> Iterator[list[str]]:
    """One with 10 pools and one with 100. Every pool has the same worker."""
    with serving("worker", "--model", EMBEDDING_MODEL, "--name", "m") as worker:
        for n in SCALES:
            pools = [pool(f"p{i}", EMBEDDING_MODEL, servedNames=["m"]) for i in range(10 * n)]
            entries = [{"pool": each, "workers": [worker.url]} for each in pools]
            (folder / f"{n}.json").write_text(json.dumps(entries))
        with (
            serving("router", "--local-pools", folder / "1.json") as small,
            serving("router", "--local-pools", folder / "10.json") as large,
        ):
            yield [small.url, large.url]


def pages(folder: Path) -> None:
    heading("Page", "10 pools, ms", "100 pools, ms", "Ratio")
    with routers(folder) as urls, client(urls[0]) as small, client(urls[1]) as large:
        for http in (small, large):
            for _ in range(200):  # so that every pool has metrics
                http.post("/v1/embeddings", json={"model": "m", "input": "a"})
        for path in (
            "/ready",
            "/v1/models",
            "/pools",
            "/workers",
            "/metrics",
            "/ui",
            "/openapi.json",
        ):
            calls = [partial(http.get, path) for http in (small, large)]
            row(f"`{path}`", times=[median(seconds_of(call) for _ in range(21)) for call in calls])


def commands(folder: Path) -> None:
    def run(*arguments: object) -> float:
        command = [*INFERPOOL, *map(str, arguments)]
        once = partial(subprocess.run, command, capture_output=True, check=True)
        return median(seconds_of(once) for _ in range(5))

    heading("Command", "10 pools, ms", "100 pools, ms", "Ratio")
    for arguments in ("--version", "--help"):
        row(f"`{arguments}`", times=[run(arguments)])
    row("`keys create`", times=[run("keys", "create", "a", "--file", folder / "keys.json")])
    for n in SCALES:
        pools = (pool(f"p{i}", CHAT_MODEL, args=["--threads=2"]) for i in range(10 * n))
        (folder / f"{n}.yaml").write_text(yaml.dump_all(pools))
    row("`validate`", times=[run("validate", folder / f"{n}.yaml") for n in SCALES])
    with routers(folder) as urls:
        row("`status`", times=[run("status", "--url", url) for url in urls])
        explain = ["explain", "--route=/v1/embeddings", "--url"]
        row("`explain`", times=[run(*explain, url) for url in urls])
        starts = [
            partial(until_ready, "router", "--local-pools", folder / f"{n}.json") for n in SCALES
        ]
        row("`router`, until ready", times=[median(s()[0] for _ in range(ROUNDS)) for s in starts])


def until_ready(*arguments: object, home: Path | None = None) -> tuple[float, float]:
    """Seconds, and the MB that are then resident in the process and its children."""
    # Another HF_HOME has no converted graph, while the downloads stay where they are.
    cache = {"HF_HOME": str(home), "HF_HUB_CACHE": constants.HF_HUB_CACHE} if home else {}
    started = time.perf_counter()
    with serving(*arguments, env=os.environ | cache) as server:
        seconds, process = time.perf_counter() - started, psutil.Process(server.process.pid)
        return seconds, sum(p.memory_info().rss for p in (process, *process.children())) / 1e6


def loads(folder: Path) -> None:
    write_model("1b", folder / "1b")
    workers = {
        source.removeprefix("hf://"): ["worker", "--model", source] for source in MODELS.values()
    }
    workers["A Llama of 1.5 billion random weights"] = ["worker", "--model", str(folder / "1b")]
    workers["`up examples/pools.yaml`"] = ["up", "examples/pools.yaml"]
    heading("Until ready", "First, s", "Cached, s", "Resident, MB")
    for number, (name, command) in enumerate(workers.items()):
        starts = [until_ready(*command, home=folder / f"home{number}") for _ in range(1 + ROUNDS)]
        cached, resident = map(median, zip(*starts[1:], strict=True))
        print(f"| {name} | {starts[0][0]:.1f} | {cached:.1f} | {resident:,.0f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (routes, pages, commands, loads)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
