"""Small tokenizers and chat templates in the style of each model family."""

import json
from pathlib import Path
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.processors import TemplateProcessing

# Each is one token, and so is each of its beginnings. Some straddle markers and characters.
_WORDS = [
    *("Hello", " world", "the", " the", " end", "end!", "assistant", "user", "system", " to"),
    *("analysis", "commentary", "final", "functions", " json", "name", "arguments", "Paris"),
    *('{"', '":', '",', '"}', '"}}', ' "', ' {"', "\n\n", ".</", ">\n", "><", "é日", "😀"),
]


class Family(NamedTuple):
    template: str
    eos: str
    bos: str | None = None
    special: tuple[str, ...] = ()
    plain: tuple[str, ...] = ()  # added tokens that are not special
    sentencepiece: bool = False


_CHATML = ("<|im_start|>", "<|endoftext|>")
_FIM = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
_TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
_LLAMA = ("<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>")
_MISTRAL = ("[INST]", "[/INST]", "[TOOL_CALLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]")
_HARMONY = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>")
FAMILIES = {
    "qwen": Family("qwen", "<|im_end|>", None, _CHATML, _TAGS + _FIM),
    "split_tags": Family("qwen", "<|im_end|>", None, _CHATML),
    "always_thinks": Family("always_thinks", "<|im_end|>", None, _CHATML, _TAGS[:2]),
    "llama": Family("llama", "<|eot_id|>", "<|begin_of_text|>", _LLAMA),
    "mistral_list": Family("mistral_list", "</s>", "<s>", _MISTRAL, sentencepiece=True),
    "mistral": Family("mistral", "</s>", "<s>", (*_MISTRAL, "[ARGS]")),
    "harmony": Family("harmony", "<|return|>", None, _HARMONY),
    "no_tools": Family("no_tools", "</s>", "<s>", ("<PRE>", "<SUF>", "<MID>"), sentencepiece=True),
    "unknown_calls": Family("unknown_calls", "<|im_end|>", None, _CHATML),
}


def _bpe(alphabet, words, **options):
    merges = list(dict.fromkeys((w[:i], w[i]) for w in words for i in range(1, len(w))))
    tokens = dict.fromkeys([*alphabet, *"".join(words), *map("".join, merges)])
    return Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges, **options))


def _byte_level():
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words = [as_bytes.pre_tokenize_str(word)[0][0] for word in _WORDS]
    tokenizer = _bpe(sorted(as_bytes.alphabet()), words)
    tokenizer.pre_tokenizer, tokenizer.decoder = as_bytes, decoders.ByteLevel()
    return tokenizer


def _sentencepiece():
    alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + list(map(chr, range(33, 127)))
    tokenizer = _bpe(alphabet, [word.replace(" ", "▁") for word in _WORDS], byte_fallback=True)
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def write_family(name, folder):
    family = FAMILIES[name]
    tokenizer = _sentencepiece() if family.sentencepiece else _byte_level()
    tokenizer.add_special_tokens([family.eos, *filter(None, [family.bos]), *family.special])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in family.plain])
    if bos := family.bos:
        known = [(bos, tokenizer.token_to_id(bos))]
        tokenizer.post_processor = TemplateProcessing(single=f"{bos} $A", special_tokens=known)
    tokenizer.save(str(folder / "tokenizer.json"))
    template = (Path(__file__).parent / "templates" / f"{family.template}.jinja").read_text()
    config = {"bos_token": bos, "eos_token": family.eos, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer.get_vocab_size()
