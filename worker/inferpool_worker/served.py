"""What a worker serves once it has loaded."""

from dataclasses import dataclass, field

from tokenizers import Tokenizer

from inferpool_worker.encoders.embedder import Embedder
from inferpool_worker.engine.engine import Engine
from inferpool_worker.engine.runner import Runner
from inferpool_worker.models.lora import Adapter
from inferpool_worker.settings import Settings
from inferpool_worker.text.markup import Markup


@dataclass(frozen=True)
class TextModel:
    settings: Settings
    markup: Markup
    engine: Engine
    runner: Runner
    context: int
    logits_width: int  # may be above the size of the vocabulary
    adapters: dict[str, Adapter] = field(default_factory=dict)


@dataclass(frozen=True)
class Served:
    capabilities: frozenset[str]
    concurrency: int
    context: int
    tokenizer: Tokenizer
    vocabulary_size: int
    text: TextModel | None = None
    embedder: Embedder | None = None
