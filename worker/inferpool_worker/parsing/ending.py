"""When a sequence ends, as far as its token ids tell."""

from dataclasses import dataclass, field
from typing import Self

from pydantic import Field, model_validator

from inferpool_worker.arrays import Tokens
from inferpool_worker.events import Cause, Finish
from inferpool_worker.schema import Body


class LoopDetection(Body):
    min_pattern_size: int = Field(0, ge=0, le=1024)
    max_pattern_size: int = Field(0, ge=0, le=1024)
    min_count: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.max_pattern_size and self.min_pattern_size > self.max_pattern_size:
            raise ValueError("min_pattern_size is above max_pattern_size")
        if self.max_pattern_size and self.min_count < 2:
            raise ValueError("min_count must be at least 2")
        return self

    def found(self, tokens: Tokens, generated: int) -> bool:
        """Whether the last `generated` tokens end in back-to-back copies of a pattern."""
        largest = min(self.max_pattern_size, generated // max(self.min_count, 1))
        last = tokens[-1]
        return any(
            tokens[-1 - size] == last
            and tokens[-size * self.min_count : -size] == tokens[-size * (self.min_count - 1) :]
            for size in range(max(self.min_pattern_size, 1), largest + 1)
        )


@dataclass(frozen=True)
class Ending:
    max_tokens: int
    min_tokens: int = 0
    eos: frozenset[int] = frozenset()  # empty under ignore_eos
    stop_tokens: frozenset[int] = frozenset()
    stop_words: tuple[Tokens, ...] = ()
    stop_strings: tuple[str, ...] = ()
    # Stop strings that spell a special token, which the text would never show.
    invisible_stops: dict[int, str] = field(default_factory=dict)
    loops: LoopDetection | None = None
    loops_from: int = 0

    def by_token(self, token: int, generated: int) -> Finish | None:
        """An ending by this token, which then adds no text."""
        if token in self.invisible_stops and generated > self.min_tokens:
            return Finish(Cause.STOP_STRING, self.invisible_stops[token])
        if token in self.stop_tokens:
            return Finish(Cause.STOP_TOKEN, token)
        return Finish(Cause.END) if token in self.eos else None

    def by_stop_word(self, tokens: Tokens, generated: int) -> Finish | None:
        for word in self.stop_words if generated > self.min_tokens else ():
            if word[-1] == tokens[-1] and len(word) <= generated and tokens[-len(word) :] == word:
                return Finish(Cause.STOP_TOKEN, word[-1])
        return None

    def is_looping(self, tokens: Tokens, generated: int) -> bool:
        if self.loops is None or generated < max(self.min_tokens, self.loops_from):
            return False
        return self.loops.found(tokens, generated)
