"""Cuts text into the phrases that are spoken one at a time, as the text comes in."""

import re

# In characters. The first phrase is short because the listener waits for it.
FIRST_LONGEST, LONGEST = 64, 240
_SENTENCE_END = re.compile(r"""[.!?…]+["'”’)\]]*\s|[。！？]|\n\s*\n""")
_ABBREVIATION = re.compile(r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|vs|[A-Z])|\.[a-z])\.\s$")
_WEAKER_BREAKS = (re.compile(r"[,;:]\s|[，；、\n—]"), re.compile(r"\s"))


class Phrases:
    """The cuts depend on the text alone, not on the pieces in which it arrives."""

    def __init__(self) -> None:
        self._text, self._longest = "", FIRST_LONGEST

    def feed(self, text: str, *, last: bool = False) -> list[str]:
        self._text += text
        phrases = []
        while end := self._next_cut() or last * len(self._text):
            phrase, self._text = self._text[:end].strip(), self._text[end:]
            if phrase:
                phrases.append(phrase)
                self._longest = LONGEST
        return phrases

    def _next_cut(self) -> int:
        head = self._text[: self._longest]
        for found in _SENTENCE_END.finditer(head):
            if not _ABBREVIATION.search(head, 0, found.end()):
                return found.end()
        if len(self._text) <= self._longest:
            return 0
        for pattern in _WEAKER_BREAKS:
            if ends := [found.end() for found in pattern.finditer(head)]:
                return ends[-1]
        return self._longest
