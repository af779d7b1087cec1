"""Token masks from a grammar, by llguidance."""

import copy
import re
from typing import Self

import llguidance
import numpy as np
from numpy.typing import NDArray

from inferpool_worker.sampling.grammar_trial import CPU_SECONDS, LIMITS, MEMORY_MIB, survives
from inferpool_worker.schema import invalid
from inferpool_worker.text.vocabulary import Vocabulary

# The library makes a pattern of `multipleOf` too.
_PATTERNS = re.compile(r'"pattern": "|"patternProperties": |"multipleOf": ')
# Up to these lengths, a grammar without patterns is not known to harm the compiler.
_HARMLESS, _HARMLESS_WITH_REFERENCES = 64 << 10, 2 << 10
# Where only one text can follow, the library works all of it out at once, however long it is.
_NO_FORCING, _LONGEST_FORCED = '%llguidance {"no_forcing": true}\n', 4096


def _made_safe(lark: str, param: str) -> str:
    has_patterns = _PATTERNS.search(lark)
    harmless = _HARMLESS_WITH_REFERENCES if '"$ref"' in lark else _HARMLESS
    if (has_patterns or len(lark) > harmless) and not survives(lark):
        limits = f"{CPU_SECONDS} s or {MEMORY_MIB} MiB"
        raise invalid(param, f"the schema nests too deeply, or takes over {limits} to compile")
    strings = lark.replace("\\\\", "_").replace('\\"', "_").split('"')
    return _NO_FORCING + lark if has_patterns or max(map(len, strings)) > _LONGEST_FORCED else lark


class Grammar:
    """A position in a grammar. Each choice advances its own copy."""

    def __init__(self, lark: str, vocabulary: Vocabulary, param: str) -> None:
        """`param` is the request field to blame when the grammar cannot be enforced."""
        self._param, self._size = param, vocabulary.size
        self._matcher = llguidance.LLMatcher(
            vocabulary.for_grammars, _made_safe(lark, param), log_level=0, limits=LIMITS
        )
        self.allowed()

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = " ".join(self._matcher.get_error().partition("\n")[0].split())[:500]
            raise invalid(self._param, f"the schema cannot be enforced: {reason}")

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    def allowed(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()
