"""What a turn's output may hold, which decides both its parser and its grammar."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from inferpool_worker.events import Part
from inferpool_worker.parsing.call_formats import CallFormat

ReasoningStyle = Literal["think", "harmony", "none"]
Schema = dict[str, Any]


@dataclass(frozen=True)
class Tools:
    schemas: dict[str, Schema]  # of the arguments, by the tool's name
    params: dict[str, str]  # where each schema stands in the request
    format: CallFormat
    required: bool
    parallel: bool
    penalty: float = 0  # on the tokens that open a call
    opening_tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class OutputPlan:
    reasoning: ReasoningStyle = "none"
    starts_in_reasoning: bool = False
    thinking: bool = True  # when off, a grammar leaves no room for it
    shows_reasoning: bool = True  # otherwise it is only counted
    thinking_budget: int | None = None
    tools: Tools | None = None
    answer_schema: Schema | None = None
    strip_leading_space: bool = False


class Segment(NamedTuple):
    part: Part
    text: str
    width: int  # characters of the generated text that it accounts for


def segment(part: Part, text: str) -> Segment:
    return Segment(part, text, len(text))


class Parser(Protocol):
    """Accounts for every generated character, in order, by the segments that it returns."""

    @property
    def in_reasoning(self) -> bool: ...

    @property
    def may_open_call(self) -> bool: ...

    def feed(self, token: int, text: str) -> list[Segment]: ...

    def flush(self) -> list[Segment]:
        """Whatever is still held back, at the end."""
