"""Harmony: messages on channels, whose structure is read from token ids and never from text."""

import re
from typing import NamedTuple

from inferpool_worker.events import Part
from inferpool_worker.models.files import unsupported
from inferpool_worker.parsing.plan import Segment, segment
from inferpool_worker.text.vocabulary import Vocabulary

_RECIPIENT = re.compile(r"\bto=(\S+)")
_TOOLS = "functions."


class Markers(NamedTuple):
    start: int
    channel: int
    constrain: int
    message: int
    end: int
    return_: int
    call: int


def spellings() -> list[str]:
    return [f"<|{name.rstrip('_')}|>" for name in Markers._fields]


def find_markers(vocabulary: Vocabulary) -> Markers:
    tokens = []
    for spelling in spellings():
        if (token := vocabulary.find(spelling)) is None:
            raise unsupported(f"the harmony parser needs {spelling}, which the vocabulary lacks")
        tokens.append(token)
    return Markers(*tokens)


class HarmonyParser:
    def __init__(self, markers: Markers, *, tools_active: bool) -> None:
        self._markers, self._tools_active = markers, tools_active
        self._body: Part | None = None  # where the current body goes; None in a header
        self._body_is_empty = True
        self._written: set[Part] = set()
        self._begin_header("assistant ")  # the prompt ends with it

    @property
    def in_reasoning(self) -> bool:
        return self._body is Part.REASONING

    @property
    def may_open_call(self) -> bool:
        return self._body is None

    def _begin_header(self, role: str = "") -> None:
        self._body = None
        # The header's text, by the marker that it follows.
        self._header = {self._markers.start: role}
        self._field = self._markers.start

    def feed(self, token: int, text: str) -> list[Segment]:
        markers, segments = self._markers, self._text(text)
        if token in (markers.start, markers.end, markers.return_, markers.call):
            self._begin_header()
        elif token in (markers.channel, markers.constrain):
            if self._body is not None:
                self._begin_header()
            self._field = token
        elif token == markers.message and self._body is None:
            segments += self._begin_body()
        return segments

    def _text(self, text: str) -> list[Segment]:
        if self._body is None:
            self._header[self._field] = self._header.get(self._field, "") + text
            return [segment(Part.MARKUP, text)]
        segments = [segment(self._body, text)]
        if text and self._body_is_empty:
            self._body_is_empty = False
            if self._body in self._written and self._body in (Part.CONTENT, Part.REASONING):
                segments.insert(0, Segment(self._body, "\n", 0))
            self._written.add(self._body)
        return segments

    def _begin_body(self) -> list[Segment]:
        role = self._header[self._markers.start]
        channel = self._header.get(self._markers.channel, "")
        addressed = _RECIPIENT.search(f"{role} {channel}")
        recipient = addressed[1] if addressed else ""
        role, channel = (_RECIPIENT.sub("", field).strip() for field in (role, channel))
        self._body_is_empty = True
        if role and role.split()[0] != "assistant":
            self._body = Part.MARKUP
        elif recipient.startswith(_TOOLS):
            self._body = Part.ARGUMENTS if self._tools_active else Part.CONTENT
            if self._tools_active:
                return [Segment(Part.CALL, recipient.removeprefix(_TOOLS), 0)]
        elif channel.startswith("final") or (not recipient and channel in ("", "commentary")):
            self._body = Part.CONTENT
        else:
            self._body = Part.REASONING
        return []

    def flush(self) -> list[Segment]:
        return []
