"""Tiny random models from transformers, and a worker for them inside the test's process."""

import asyncio
import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
import transformers
from aiohttp import web
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from inferpool.serving import listen
from inferpool_worker import loading
from inferpool_worker.api.app import make_app
from inferpool_worker.api.state import State
from inferpool_worker.models.files import open_files
from tests.worker.client import TOKENS, Client
from tests.worker.scripted.server import worker_settings

EOS, TOKEN_COUNT = 256, 257
SMALL = {
    "vocab_size": 264,  # a few more than the tokenizer has, as in real models
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "initializer_range": 0.15,  # enough for every position to matter
    "eos_token_id": EOS,
    "bos_token_id": None,
    "pad_token_id": None,
}

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()


def write_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>")
    fast.save_pretrained(folder)


def tiny_model(folder, kind="llama", dtype=torch.float32, shard_size="1GB", **config):
    """Writes it to the folder, and returns it in fp32."""
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(kind, **SMALL | config)
    model = transformers.AutoModelForCausalLM.from_config(settings).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim == 1:  # gains and biases start as constants, which would hide a mix-up
            weight += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    write_tokenizer(folder)
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return reloaded.requires_grad_(False)


def prompt_of(length, seed=0):
    return np.random.default_rng(seed).integers(0, EOS, length).tolist()


def reference_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def relative_error(found, expected):
    """Of the worst row."""
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def tensor(sent):
    return np.frombuffer(base64.b64decode(sent["data"]), "<f4").reshape(sent["shape"])


def together(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


class TinyWorker(Client):
    def outputs(self, prompt, max_tokens=8, output_config=(), **fields):
        config = {"exclude_input_from_output": True, **dict(output_config)}
        reply = self.json(
            TOKENS, input_token_ids=prompt, max_tokens=max_tokens, output_config=config, **fields
        )
        return [response["output"] for response in reply["responses"]]

    def continuation(self, prompt, max_tokens, **sampling):
        config = {"temperature": 0} | sampling
        return self.outputs(prompt, max_tokens, sampling_config=config)[0]["token_ids"]

    def error(self, reference, prompt, max_tokens=8, *, whole_prompt=False, **fields):
        """How far the logits of a request are from the reference model's."""
        wanted = {"return_generation_logits": True, "return_context_logits": whole_prompt}
        (output,) = self.outputs(prompt, max_tokens, wanted, **fields)
        expected = reference_logits(reference, prompt + output["token_ids"][:-1])
        found = tensor(output["generation_logits"])
        if whole_prompt:
            found = np.concatenate([tensor(output["context_logits"])[:-1], found])
        return relative_error(found, expected[-len(found) :])

    def cached_tokens(self, prompt, **fields):
        usage = self.json("/v1/completions", prompt=prompt, max_tokens=1, **fields)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return float(next(x for x in lines if x.startswith(f"inferpool_worker_{name}")).split()[1])


def load(folder, *flags, loop=None):
    settings = worker_settings(folder, ["--threads", 1, *flags])
    return settings, loading.load(open_files(str(folder)), settings, loop)


@contextmanager
def tiny_worker(folder, *flags):
    loop = asyncio.new_event_loop()
    settings, served = load(folder, *flags, loop=loop)
    state = State(settings)
    state.become_ready(served, None)
    runner = web.AppRunner(make_app(state), handler_cancellation=True, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(listen(runner, settings.host, settings.port))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    worker = TinyWorker(f"http://{settings.host}:{settings.port}")
    worker.model = served.text
    try:
        yield worker
    finally:
        worker.http.close()
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
