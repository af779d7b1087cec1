"""What all text models share: sizing the KV cache, and starting the engine."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NamedTuple

from inferpool import capabilities
from inferpool.errors import ExitCode, StartupError
from inferpool_worker import limits
from inferpool_worker.arrays import as_tokens
from inferpool_worker.engine.blocks import BLOCK_TOKENS
from inferpool_worker.engine.engine import Engine
from inferpool_worker.engine.runner import Row, Runner
from inferpool_worker.engine.scheduler import Scheduler
from inferpool_worker.models.attention import DecoderShape
from inferpool_worker.models.lora import Adapter
from inferpool_worker.served import Served, TextModel
from inferpool_worker.settings import Settings
from inferpool_worker.text.markup import Markup

log = logging.getLogger(__name__)

MIB = 2**20
_SLOTS = {"cpu": 32, "cuda": 128}
_USUAL_CPU_BUDGET = 4096 * MIB
_SHARE_OF_FREE_MEMORY = 0.6
_FEWEST_TOKENS = 256


class KvPlan(NamedTuple):
    slots: int
    blocks: int
    context: int


def slot_count(settings: Settings) -> int:
    return settings.max_concurrency or _SLOTS[settings.device]


def plan_kv(
    settings: Settings,
    shape: DecoderShape,
    token_bytes: int,
    budget: int,
    block_tokens: int = BLOCK_TOKENS,
) -> KvPlan:
    """`budget` is in bytes, and applies unless the settings name one."""
    budget = settings.kv_cache_mib * MIB if settings.kv_cache_mib else budget
    blocks = budget // (token_bytes * block_tokens)
    fitting, context = blocks * block_tokens, settings.max_context or shape.context
    if context > shape.context:
        raise StartupError(f"--max-context: the model takes at most {shape.context} tokens")
    if fitting < (settings.max_context or min(context, _FEWEST_TOKENS)):
        message = f"the {max(budget, 0) // MIB} MiB left for the KV cache hold too short a context"
        raise StartupError(f"{message} ({max(fitting, 0)} tokens)", ExitCode.OUT_OF_MEMORY)
    return KvPlan(slot_count(settings), blocks, min(context, fitting))


def plan_cpu_kv(settings: Settings, shape: DecoderShape) -> KvPlan:
    # In float32, and twice: in a running sequence's row, and in a block for later sequences.
    token_bytes = 2 * 4 * shape.kv_values_per_token
    one_context = token_bytes * ((settings.max_context or shape.context) + BLOCK_TOKENS)
    free = int(limits.free_memory() * _SHARE_OF_FREE_MEMORY)
    return plan_kv(settings, shape, token_bytes, min(free, max(_USUAL_CPU_BUDGET, one_context)))


def serve_text(
    settings: Settings,
    markup: Markup,
    runner: Runner,
    shape: DecoderShape,
    loop: asyncio.AbstractEventLoop,
    adapters: Sequence[Adapter] = (),
) -> Served:
    """`shape.context` is the context that fits."""
    named = {adapter.name: adapter for adapter in adapters}
    if settings.defaults.adapter not in (None, *named):
        raise StartupError(f"--defaults adapter: there is no adapter {settings.defaults.adapter}")
    runner.run([Row(0, as_tokens([0]), 0, as_tokens([0, 0]), 1)])  # touches every weight once
    scheduler = Scheduler(runner, markup.vocabulary, settings.shared_draft_mib * MIB)
    log.info(
        "context: %d tokens; the KV cache holds %d tokens, for up to %d sequences at once",
        shape.context,
        runner.blocks * runner.block_tokens,
        runner.slots,
    )
    engine = Engine(scheduler, loop)
    model = TextModel(settings, markup, engine, runner, shape.context, shape.vocabulary, named)
    offered, vocabulary = frozenset({capabilities.CHAT, capabilities.STREAMING}), markup.vocabulary
    return Served(
        offered, runner.slots, shape.context, vocabulary.tokenizer, vocabulary.size, text=model
    )
