"""Token masks from a grammar, by llguidance."""

import copy
from typing import Self

import llguidance
import numpy as np
from numpy.typing import NDArray

from inferpool_worker.schema import invalid
from inferpool_worker.text.vocabulary import Vocabulary

# Above the library's own, which stop short of 512 tools, or of 1,000 optional properties.
_LIMITS = llguidance.LLParserLimits(
    initial_lexer_fuel=8_000_000,
    step_lexer_fuel=2_000_000,
    max_items_in_row=10_000,
    verbose_errors=False,
)


class Grammar:
    """A position in a grammar. Each choice advances its own copy."""

    def __init__(self, lark: str, vocabulary: Vocabulary, param: str) -> None:
        """`param` is the request field to blame when the grammar cannot be enforced."""
        self._param, self._size = param, vocabulary.size
        self._matcher = llguidance.LLMatcher(
            vocabulary.for_grammars, lark, log_level=0, limits=_LIMITS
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
