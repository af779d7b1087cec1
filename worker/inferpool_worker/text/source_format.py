"""What the encoder of an encoder-decoder model takes, and how its decoder starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from inferpool_worker.media.attached import Source
from inferpool_worker.text.vocabulary import Vocabulary

# NLLB writes eng_Latn, and M2M100 writes __en__ for what users call en.
_LANGUAGE = re.compile(r"([a-z]{3}_[A-Z][a-z]{3})|__([a-z]{2,3})__")


def language_tokens(vocabulary: Vocabulary) -> dict[str, int]:
    added = vocabulary.tokenizer.get_added_tokens_decoder()
    found = ((token, _LANGUAGE.fullmatch(entry.content)) for token, entry in added.items())
    return {name: token for token, m in found if m for name in (m[0], m[1] or m[2])}


@dataclass(frozen=True)
class SourceFormat:
    start: int  # the decoder's first token
    longest: int  # in positions of the encoder's output
    width: int  # of that output
    end: int = 0  # closes a text
    languages: dict[str, int] = field(default_factory=dict)
    language_last: bool = False  # otherwise the source's language comes first
    spectrogram: tuple[int, int] | None = None  # its shape, for a model that hears

    def marked(self, text: Sequence[int], language: int | None) -> list[int]:
        tag = [] if language is None else [language]
        return [*text, self.end, *tag] if self.language_last else [*tag, *text, self.end]

    def of_ids(self, ids: Sequence[int]) -> Source:
        return Source(np.array(ids, np.int32), len(ids))
