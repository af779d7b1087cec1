"""Guesses of the next tokens, from where the last ones occurred before."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from inferpool_worker.arrays import Tokens, as_tokens

_ID_BYTES = 4
_FIRST_LENGTH, _LONGEST = 2, 8
_SURE = 8  # matching tokens
# By the tokens that match, the most that are guessed. On ordinary text the first guess is right
# about 4 times in 10 after two matching tokens, and 9 in 10 after eight.
_SURE_MATCHES = {_SURE: _LONGEST}
_ALL_MATCHES = {2: 1, 4: 3} | _SURE_MATCHES
_PATIENCE = 8  # misses in a row after which short matches rest, until some guess is right
_SCOPES = 4


def _continuation(texts: Iterable[bytes | bytearray], tail: bytes, length: int) -> Tokens:
    """From the first of the texts that has the tail."""
    for text in texts:
        start = text.rfind(tail, 0, len(text) - _ID_BYTES)
        if start >= 0 and not start % _ID_BYTES:
            start += len(tail)
            return as_tokens(bytes(text[start : start + length * _ID_BYTES]))
    return as_tokens()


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
        self._length, self._matched, self._misses = _FIRST_LENGTH, _SURE, 0

    def propose(self, tokens: Tokens, *, boldly: bool) -> Tokens:
        """What followed the longest match. Short ones pay only while extra tokens are cheap."""
        matches = _ALL_MATCHES if boldly and self._misses < _PATIENCE else _SURE_MATCHES
        own, best = tokens.tobytes(), as_tokens()
        texts = (own, *self._other_texts)
        for matched, most in matches.items():
            if matched > len(tokens):
                break
            length = self._length if matched == _SURE else most
            if not (draft := _continuation(texts, own[-matched * _ID_BYTES :], length)):
                break
            best, self._matched = draft, matched
        return best

    def learn(self, proposed: int, accepted: int) -> None:
        self._misses = 0 if accepted else self._misses + 1
        if self._matched == _SURE:
            hit = accepted == proposed
            self._length = min(2 * self._length, _LONGEST) if hit else max(self._length // 2, 1)
