"""A model's tokenizer, and the bytes that each token stands for."""

import re
import secrets
import threading
from collections.abc import Collection
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import llguidance
from tokenizers import AddedToken, Tokenizer, normalizers

from inferpool_worker.arrays import Tokens, as_tokens
from inferpool_worker.models.files import ModelFiles, unsupported

# Markers that the parsers read as text, even where a tokenizer calls them special.
_THINK_TAGS = {"<think>", "</think>"}
_CALL_MARKERS = {"<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"}


def load_tokenizer(files: ModelFiles) -> Tokenizer:
    path = files.require("tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise unsupported(f"cannot read tokenizer.json of {files.source}: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def encode_all(tokenizer: Tokenizer, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
    """Unlike `Tokenizer.encode`, this lets other threads run meanwhile."""
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
    return [encoding.ids for encoding in encodings]


def _add_seam(tokenizer: Tokenizer, controls: list[AddedToken]) -> str:
    """Text that no caller can guess, and that the tokenizer drops once it has looked for special
    tokens. With it inside, a special token's spelling is encoded like any other text."""
    seam = secrets.token_hex(8)
    own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(seam, ""), *own])
    late = [control for control in controls if control.normalized]
    tokenizer.add_special_tokens(
        [AddedToken(c.content, lstrip=c.lstrip, rstrip=c.rstrip, normalized=False) for c in late]
    )
    return seam


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, eos: Collection[int], model_size: int) -> None:
        self.tokenizer = tokenizer
        self.eos = frozenset(eos)
        try:
            self._base = llguidance.LLTokenizer(tokenizer.to_str(), eos_token=min(eos), slices=[])
        except ValueError as error:
            raise unsupported(f"this kind of tokenizer is not supported: {error}") from error
        self.size = min(self._base.vocab_size, model_size)
        self._spellings = [self._base.decode_bytes([token]) for token in range(self.size)]
        for last_byte in map(self.find, ("ÿ", "<0xFF>")):  # llguidance keeps this byte for itself
            if last_byte is not None and not self._spellings[last_byte]:
                self._spellings[last_byte] = b"\xff"
        self._special, controls = set(self.eos), []
        for token, added in tokenizer.get_added_tokens_decoder().items():
            if token < self.size:
                self._spellings[token] = added.content.encode()
            # Templates look for the think tags in earlier answers, so those stay as they are.
            if (added.special or token in self.eos) and added.content not in _THINK_TAGS:
                controls.append(added)
                if added.content not in _CALL_MARKERS:
                    self._special.add(token)
        # What a token adds to the generated text: nothing, for a special one.
        self.visible = [b"" if i in self._special else b for i, b in enumerate(self._spellings)]
        self.longest_token = max(map(len, self._spellings))
        self._lock = threading.Lock()
        self._control = re.compile("|".join(re.escape(c.content) for c in controls) or "(?!)")
        self._seam = _add_seam(tokenizer, controls)
        # What the tokenizer puts before every text: BOS, or nothing.
        self.leading = as_tokens(encode_all(tokenizer, [""], add_special_tokens=True)[0][:1])

    def as_plain_text(self, value: Any) -> Any:
        """JSON data, changed so that `encode` finds no special token in its strings."""
        if isinstance(value, str):
            return self._control.sub(lambda found: found[0][0] + self._seam + found[0][1:], value)
        if isinstance(value, dict):
            return {self.as_plain_text(k): self.as_plain_text(v) for k, v in value.items()}
        return list(map(self.as_plain_text, value)) if isinstance(value, list) else value

    def encode(self, text: str, *, add_special_tokens: bool = False) -> Tokens:
        tokens = as_tokens(encode_all(self.tokenizer, [text], add_special_tokens)[0])
        doubled = add_special_tokens and self.leading and tokens[:2] == self.leading * 2
        return tokens[1:] if doubled else tokens

    def offsets(self, text: str, count: int) -> list[int]:
        """Where each of the text's last `count` tokens starts."""
        spans = self.tokenizer.encode(text).offsets
        return [start for start, _ in spans[len(spans) - count :]]

    def encode_within(self, text: str) -> Tokens:
        """As it would stand inside other text: some tokenizers put a space before a whole one."""
        return as_tokens(self._base.tokenize_str(text))

    def spelling(self, token: int) -> bytes:
        return self._spellings[token] if token < self.size else b""

    def find(self, spelling: str) -> int | None:
        token: int | None = self.tokenizer.token_to_id(spelling)
        return token if token is not None and token < self.size else None

    @cached_property
    def adds_leading_space(self) -> bool:
        return b"".join(map(self.spelling, self.encode("a"))) == b" a"

    @cached_property
    def continuations(self) -> dict[int, int]:
        """Tokens that hold only the later bytes of a character, and how many."""
        later = bytes(range(0x80, 0xC0))
        return {i: len(b) for i, b in enumerate(self.visible) if b and not b.strip(later)}

    def _ordinary_tokens(self, data: bytes) -> list[int]:
        """Text that a grammar dictates stays text, even where it spells a special token."""
        tokens, tokenize = [], self._base.tokenize_bytes
        for token in tokenize(data):
            spelled = self.spelling(token)
            is_special = token in self._special
            tokens += tokenize(spelled[:1]) + tokenize(spelled[1:]) if is_special else [token]
        return tokens

    @property
    def for_grammars(self) -> llguidance.LLTokenizer:
        with self._lock:
            return self._for_grammars

    @cached_property
    def _for_grammars(self) -> llguidance.LLTokenizer:
        """Shows grammars the same bytes that the parsers see."""

        class Source(SimpleNamespace):
            __call__ = staticmethod(self._ordinary_tokens)

        source = Source(
            eos_token_id=min(self.eos),
            bos_token_id=None,
            tokens=[b"\xff" * (i in self._special) + b for i, b in enumerate(self._spellings)],
        )
        return llguidance.LLTokenizer(
            llguidance.TokenizerWrapper(source), eos_token=sorted(self.eos)
        )
