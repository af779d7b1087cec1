"""How a model marks up its turns, found from its vocabulary and its chat template."""

from dataclasses import dataclass

from inferpool.errors import StartupError
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.parsing import call_formats, harmony, think
from inferpool_worker.parsing.call_formats import CallFormat
from inferpool_worker.parsing.plan import ReasoningStyle
from inferpool_worker.settings import Settings
from inferpool_worker.text.chat_template import ChatTemplate, load_chat_template, special_tokens
from inferpool_worker.text.vocabulary import Vocabulary, load_tokenizer

_FIM_SPELLINGS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<PRE>", "<SUF>", "<MID>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)


@dataclass(frozen=True)
class Markup:
    vocabulary: Vocabulary
    template: ChatTemplate | None
    reasoning: ReasoningStyle
    template_knows_tools: bool
    call_format: CallFormat | None  # None when the template teaches one that we cannot read
    fim_markers: list[int] | None  # prefix, suffix, middle


def load_markup(files: ModelFiles, settings: Settings, logits_width: int) -> Markup:
    tokenizer, template = load_tokenizer(files), load_chat_template(files)
    source = template.source if template else ""
    reasoning = settings.defaults.reasoning_parser
    if reasoning is None:
        channels = "<|channel|>" in source and tokenizer.token_to_id("<|channel|>") is not None
        reasoning = "harmony" if channels else "think" if think.CLOSE in source else "none"
    ends = _configured_ends(files)
    ends.add(tokenizer.token_to_id(special_tokens(files).get("eos_token", "")))
    if reasoning == "harmony":
        ends |= {tokenizer.token_to_id("<|return|>"), tokenizer.token_to_id("<|call|>")}
        ends.discard(tokenizer.token_to_id("<|end|>"))
    size = min(logits_width, tokenizer.get_vocab_size())
    if not (eos := [token for token in ends if token is not None and 0 <= token < size]):
        raise unsupported(f"{files.source} names no end-of-sequence token")
    vocabulary = Vocabulary(tokenizer, eos, logits_width)
    knows_tools = template is not None and "tools" in template.variables
    call_format = call_formats.format_of(source) if knows_tools else call_formats.TAGGED
    if reasoning == "harmony":
        harmony.find_markers(vocabulary)
        call_format = call_formats.HARMONY
    fim_markers = _fim_markers(vocabulary, settings.fim_markers)
    return Markup(vocabulary, template, reasoning, knows_tools, call_format, fim_markers)


def _configured_ends(files: ModelFiles) -> set[int | None]:
    configs = map(files.json, ("config.json", "generation_config.json"))
    ends: set[int | None] = set()
    for config in (*configs, files.json("genai_config.json").get("model", {})):
        named = config.get("eos_token_id")
        ends.update(named if isinstance(named, list) else [named])
    return ends


def _fim_markers(vocabulary: Vocabulary, configured: tuple[str, ...] | None) -> list[int] | None:
    for spellings in [configured] if configured else _FIM_SPELLINGS:
        found = [token for token in map(vocabulary.find, spellings) if token is not None]
        if len(found) == len(spellings):
            return found
    if configured:
        raise StartupError("--fim-markers: each must be one token of the model's vocabulary")
    return None
