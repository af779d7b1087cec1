"""Tool calls in an answer's text. The turn's grammar has already kept them well formed."""

import re
from collections.abc import Callable

from inferpool_worker.events import Part
from inferpool_worker.parsing.call_formats import BARE_START, NAME_PATTERN, pattern
from inferpool_worker.parsing.plan import Segment, Tools, segment
from inferpool_worker.parsing.stops import unfinished_match

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


def _compact(text: str) -> str:
    """Without the whitespace that may stand before and in the start of a call."""
    return re.sub(r'(^|{|"name")[ \n]+', r"\1", text)


class CallParser:
    """A state is a method that takes what it can from `_text`, and says whether to go on."""

    def __init__(self, tools: Tools, *, or_json: bool) -> None:
        """With `or_json`, an answer that does not start with a call is a JSON value."""
        self._format = form = tools.format
        self._starts = [form.opener]
        if form.bare and not or_json:
            self._starts.append(BARE_START.replace(" ", ""))
        name = f"(?P<name>{NAME_PATTERN})"
        self._head = re.compile(f"{pattern(form.head, name)}(?={{)")
        self._between = form.between and re.compile(f"{pattern(form.between, name)}(?={{)")
        self._tail = re.compile(pattern(form.tail))
        self._state: Callable[[], bool] = self._start if form.bare or or_json else self._prose
        self._text = ""
        self._segments: list[Segment] = []
        self._depth, self._in_string = 0, False

    @property
    def may_open_call(self) -> bool:
        return self._state in (self._start, self._prose, self._after_call)

    def feed(self, text: str) -> list[Segment]:
        self._text += text
        self._segments = []
        while self._text and self._state():
            pass
        return self._segments

    def flush(self) -> list[Segment]:
        self._segments = []
        if self._state == self._arguments:
            self._take(len(self._text), Part.ARGUMENTS)
        elif self._state in (self._start, self._prose):
            self._take(len(self._text), Part.CONTENT)
        return self._segments

    def _take(self, length: int, part: Part) -> None:
        if length:
            self._segments.append(segment(part, self._text[:length]))
            self._text = self._text[length:]

    def _start(self) -> bool:
        text = _compact(self._text)
        if not text.startswith(tuple(self._starts)):
            if any(start.startswith(text) for start in self._starts):
                return False
            self._state = self._no_calls
            return True
        self._take(len(self._text) - len(self._text.lstrip()), Part.MARKUP)
        self._state = self._prose if text.startswith(self._format.opener) else self._name
        return True

    def _no_calls(self) -> bool:
        self._take(len(self._text), Part.CONTENT)
        return False

    def _prose(self) -> bool:
        opener = self._format.opener
        start = self._text.find(opener)
        if start < 0:
            self._take(unfinished_match(self._text, [opener]), Part.CONTENT)
            return False
        self._take(start, Part.CONTENT)
        self._take(len(opener), Part.MARKUP)
        self._state = self._name
        return True

    def _name(self) -> bool:
        return self._open(self._head.match(self._text))

    def _open(self, head: re.Match[str] | None) -> bool:
        if head:
            self._segments.append(Segment(Part.CALL, head["name"], head.end()))
            self._text, self._state = self._text[head.end() :], self._arguments
        return head is not None

    def _arguments(self) -> bool:
        end = len(self._text)
        for mark in _STRUCTURE.finditer(self._text):
            if mark[0] == "\\":  # what it escapes is still to come
                end = mark.start()
            elif mark[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if mark[0] == "{" else -1
                if not self._depth:
                    self._take(mark.end(), Part.ARGUMENTS)
                    self._state = self._closing if self._format.tail else self._after_call
                    return True
        self._take(end, Part.ARGUMENTS)
        return False

    def _closing(self) -> bool:
        if tail := self._tail.match(self._text):
            self._take(tail.end(), Part.MARKUP)
            self._state = self._after_call
            return True
        return self._open(self._between.match(self._text) if self._between else None)

    def _after_call(self) -> bool:
        self._take(len(self._text) - len(self._text.lstrip()), Part.MARKUP)
        if self._text:
            self._state = self._prose
        return bool(self._text)
