"""Output that is marked up in text: `<think>` tags, then an answer with or without calls."""

from enum import Enum, auto

from inferpool_worker.events import Part
from inferpool_worker.parsing.calls import CallParser
from inferpool_worker.parsing.plan import OutputPlan, Segment, segment
from inferpool_worker.parsing.stops import unfinished_match

OPEN, CLOSE = "<think>", "</think>"


def leaves_reasoning_open(prompt: str) -> bool:
    return prompt.rstrip().endswith(OPEN)


class _Stage(Enum):
    UNDECIDED = auto()
    REASONING = auto()
    JUST_CLOSED = auto()
    ANSWER = auto()


class ThinkParser:
    def __init__(self, plan: OutputPlan) -> None:
        self._stage = _Stage.ANSWER
        if plan.reasoning == "think":
            self._stage = _Stage.REASONING if plan.starts_in_reasoning else _Stage.UNDECIDED
        or_json = plan.answer_schema is not None
        self._calls = CallParser(plan.tools, or_json=or_json) if plan.tools else None
        self._held = ""

    @property
    def in_reasoning(self) -> bool:
        return self._stage is _Stage.REASONING

    @property
    def may_open_call(self) -> bool:
        return not self.in_reasoning and self._calls is not None and self._calls.may_open_call

    def feed(self, token: int, text: str) -> list[Segment]:
        if self._stage is _Stage.ANSWER:
            return self._answer(text)
        segments, text, self._held = [], self._held + text, ""
        if self._stage is _Stage.UNDECIDED:
            if text.lstrip().startswith(OPEN):
                before, _, text = text.partition(OPEN)
                segments.append(segment(Part.MARKUP, before + OPEN))
                self._stage = _Stage.REASONING
            elif OPEN.startswith(text.lstrip()):
                self._held = text
                return []
        if self._stage is _Stage.REASONING:
            thought, closed, text = text.partition(CLOSE)
            if not closed:
                cut = unfinished_match(thought, [CLOSE])
                self._held = thought[cut:]
                return [*segments, segment(Part.REASONING, thought[:cut])]
            segments += [segment(Part.REASONING, thought), segment(Part.MARKUP, CLOSE)]
            self._stage = _Stage.JUST_CLOSED
        if self._stage is _Stage.JUST_CLOSED:
            answer = text.lstrip("\n")
            segments.append(segment(Part.MARKUP, text.removesuffix(answer)))
            if not (text := answer):
                return segments
        self._stage = _Stage.ANSWER
        return segments + self._answer(text)

    def _answer(self, text: str) -> list[Segment]:
        return self._calls.feed(text) if self._calls else [Segment(Part.CONTENT, text, len(text))]

    def flush(self) -> list[Segment]:
        if self.in_reasoning:
            return [segment(Part.REASONING, self._held)]
        return self._answer(self._held) + (self._calls.flush() if self._calls else [])
