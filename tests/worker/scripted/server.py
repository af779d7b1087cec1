"""The real app and engine on a real socket, around a model that follows a script."""

import asyncio
import threading
import time
from contextlib import contextmanager

import numpy as np
from aiohttp import web

from inferpool.serving import listen
from inferpool_worker.api.app import make_app
from inferpool_worker.api.state import State
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.loading.text_model import serve_text
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.files import ModelFiles
from inferpool_worker.settings import from_flags
from inferpool_worker.text.markup import load_markup
from tests.support import free_port, worker_flags
from tests.worker.client import Client
from tests.worker.scripted.families import write_family

CONTEXT = 2048
PADDING = 5  # logits beyond the vocabulary, as real models have
FIRST_WISH, NEXT_WISH, LAST_RESORT = 30, -4, 10


class ScriptedRunner:
    """Wants to go on with each script that the output has followed so far, the first one most.
    Failing that, it wants to end."""

    max_step_tokens, takes_positions, slot_memory = 256, False, None

    def __init__(self, width, eos, slots):
        self.slots, self.blocks = slots, 4 * CONTEXT // BLOCK_TOKENS
        self.block_tokens = BLOCK_TOKENS
        self._cache = np.zeros((self.blocks, BLOCK_TOKENS), np.int32)  # holds tokens, for KV
        self.background = np.random.default_rng(0).uniform(-1, 1, width).astype(np.float32)
        self.background[-PADDING:] = 3
        self._eos = eos
        self.scripts, self.prompts, self.steps, self.step_seconds = [], [], 0, 0

    def run(self, rows):
        self.steps += 1
        time.sleep(self.step_seconds)
        answers = []
        for row in rows:
            end, blocks = row.past + len(row.tokens), np.array(row.blocks)
            places = np.arange(row.past, end)
            self._cache[blocks[places // BLOCK_TOKENS], places % BLOCK_TOKENS] = row.tokens
            seen = self._cache[blocks].ravel().tolist()
            answers += (self._logits(seen[: i + 1]) for i in range(end - row.answers, end))
        return np.array(answers, np.float32).reshape(-1, len(self.background))

    def _logits(self, seen):
        logits = self.background.copy()
        logits[self._eos] = LAST_RESORT
        prompt = next((p for p in self.prompts[::-1] if seen[: len(p)] == p), seen)
        output = seen[len(prompt) :]
        for rank, script in list(enumerate(self.scripts))[::-1]:
            if script[: len(output)] == output:
                wish = script[len(output)] if len(script) > len(output) else self._eos
                logits[wish] = np.nan if wish < 0 else FIRST_WISH + NEXT_WISH * rank
        return logits


class ScriptedWorker(Client):
    def __init__(self, url, state, server, loop):
        super().__init__(url)
        self.server, self.loop = server, loop
        self.state, self.model = state, state.served.text
        self.runner, self.vocabulary = self.model.runner, self.model.markup.vocabulary
        self.eos = min(self.vocabulary.eos)
        self._bytes = {self.vocabulary.spelling(t): t for t in range(256)}
        running = self.model.engine.running

        def watched(job):
            self.runner.prompts += (generation.prompt.tolist() for generation in job.generations)
            return running(job)

        self.model.engine.running = watched

    def reset(self):
        self.runner.scripts, self.runner.prompts, self.runner.step_seconds = [], [], 0
        return self

    def tokens(self, *pieces):
        """Text as the tokenizer has it, bytes as one token each, and ids as they are."""
        tokens = []
        for piece in pieces:
            if isinstance(piece, str):
                tokens += self.vocabulary.encode_within(piece)
            elif isinstance(piece, bytes):
                tokens += (self._bytes[bytes([byte])] for byte in piece)
            else:
                tokens.append(piece)
        return tokens

    def says(self, *scripts):
        """Each is a text or a list of pieces. The id -1 stands for logits that are not finite."""
        self.runner.scripts = [self.tokens(*([s] if isinstance(s, str) else s)) for s in scripts]
        return self

    @property
    def prompt_tokens(self):
        return self.runner.prompts[-1]

    @property
    def prompt(self):
        return b"".join(map(self.vocabulary.spelling, self.prompt_tokens)).decode()


def worker_settings(folder, flags):
    return from_flags(worker_flags(folder, "--name", "chat", "--port", free_port(), *flags))


@contextmanager
def scripted_worker(family, folder, flags=()):
    width, settings = write_family(family, folder) + PADDING, worker_settings(folder, flags)
    markup = load_markup(ModelFiles(family, folder), settings, width)
    runner = ScriptedRunner(width, min(markup.vocabulary.eos), settings.max_concurrency or 8)
    loop, state = asyncio.new_event_loop(), State(settings)
    shape = DecoderShape(1, 1, 1, 1, width, CONTEXT)
    state.become_ready(serve_text(settings, markup, runner, shape, loop), None)
    server = web.AppRunner(make_app(state), handler_cancellation=True, shutdown_timeout=0.1)
    threading.Thread(target=loop.run_forever, daemon=True).start()
    for step in (server.setup(), listen(server, settings.host, settings.port)):
        asyncio.run_coroutine_threadsafe(step, loop).result()
    try:
        yield ScriptedWorker(f"http://{settings.host}:{settings.port}", state, server, loop)
    finally:
        asyncio.run_coroutine_threadsafe(server.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
