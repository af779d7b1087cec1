"""What a worker serves once it has loaded."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from inferpool_worker.encoders.text_encoder import TextEncoder
from inferpool_worker.engine.engine import Engine
from inferpool_worker.engine.runner import Runner
from inferpool_worker.models.lora import Adapter
from inferpool_worker.settings import Settings
from inferpool_worker.text.markup import Markup
from inferpool_worker.text.source_format import SourceFormat

if TYPE_CHECKING:  # these import the media libraries, which a text model does without
    from inferpool_worker.encoders.eyes import Eyes
    from inferpool_worker.speech.transcriber import Transcriber
    from inferpool_worker.speech.voice import Voice


@dataclass(frozen=True)
class TextModel:
    settings: Settings
    markup: Markup
    engine: Engine
    runner: Runner
    context: int
    logits_width: int  # may be above the size of the vocabulary
    adapters: dict[str, Adapter] = field(default_factory=dict)
    source_format: SourceFormat | None = None  # of an encoder-decoder model
    takes_pictures: bool = False


@dataclass(frozen=True)
class Served:
    capabilities: frozenset[str]
    concurrency: int
    context: int = 0
    tokenizer: Tokenizer | None = None
    vocabulary_size: int = 0
    text: TextModel | None = None
    text_encoder: TextEncoder | None = None
    eyes: "Eyes | None" = None
    transcriber: "Transcriber | None" = None
    voice: "Voice | None" = None
