"""Guesses of the next tokens, from where the last ones occurred before."""

from collections import OrderedDict
from collections.abc import Hashable

from inferpool_worker.arrays import Tokens, as_tokens

_ID_BYTES = 4
_MATCHED_TOKENS = 8
_FIRST_LENGTH, _LONGEST = 2, 8
_SCOPES = 4


def _continuation(text: bytes | bytearray, tail: bytes, length: int, end: int) -> Tokens:
    start = text.rfind(tail, 0, end)
    if start < 0 or start % _ID_BYTES:
        return as_tokens()
    start += len(tail)
    return as_tokens(bytes(text[start : start + length * _ID_BYTES]))


class FinishedTexts:
    """The tokens of finished requests, within a fixed budget and apart for each scope."""

    def __init__(self, budget_bytes: int) -> None:
        self._bytes_per_scope = budget_bytes // _SCOPES // _ID_BYTES * _ID_BYTES
        self._texts: OrderedDict[Hashable, bytearray] = OrderedDict()

    def of(self, scope: Hashable) -> bytearray:
        if scope in self._texts:
            self._texts.move_to_end(scope)
        return self._texts.get(scope, bytearray())

    def add(self, scope: Hashable, tokens: Tokens) -> None:
        if not self._bytes_per_scope:
            return
        text = self._texts[scope] = self.of(scope)
        text += tokens.tobytes()
        del text[: -self._bytes_per_scope]
        if len(self._texts) > _SCOPES:
            self._texts.popitem(last=False)


class Drafter:
    def __init__(self, *other_texts: bytes | bytearray) -> None:
        self._other_texts = [text for text in other_texts if text]
        self._length = _FIRST_LENGTH

    def propose(self, tokens: Tokens) -> Tokens:
        if len(tokens) < _MATCHED_TOKENS:
            return as_tokens()
        own, tail = tokens.tobytes(), tokens[-_MATCHED_TOKENS:].tobytes()
        for text in (own, *self._other_texts):
            if draft := _continuation(text, tail, self._length, len(text) - _ID_BYTES):
                return draft
        return as_tokens()

    def learn(self, proposed: int, accepted: int) -> None:
        hit = accepted == proposed
        self._length = min(2 * self._length, _LONGEST) if hit else max(self._length // 2, 1)
