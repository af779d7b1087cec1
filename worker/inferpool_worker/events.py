"""What the engine sends back. Streamed and unstreamed replies are both made from these deltas."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from inferpool_worker.arrays import Floats


class Part(Enum):
    CONTENT = auto()
    REASONING = auto()
    CALL = auto()  # opens a tool call; the text is the tool's name
    ARGUMENTS = auto()  # of the call opened last
    MARKUP = auto()  # tags and headers, which never leave the parsers


class Piece(NamedTuple):
    part: Part
    text: str
    call_id: str = ""


class Block(NamedTuple):
    """A run of content or of reasoning, or a call with its arguments as the text."""

    part: Part
    text: str
    name: str = ""
    call_id: str = ""


class Cause(Enum):
    TOOL_CALLS = auto()
    STOP_STRING = auto()
    STOP_TOKEN = auto()
    END = auto()
    LENGTH = auto()
    LOOP = auto()
    DEADLINE = auto()


class Finish(NamedTuple):
    cause: Cause
    stop: str | int | None = None


@dataclass(slots=True)
class Score:
    token: int
    logprob: float
    alternatives: list[tuple[int, float]]  # likeliest first
    offset: int = 0  # characters generated before this token


@dataclass(slots=True)
class Delta:
    """What one choice gained in one step."""

    index: int
    tokens: list[int] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)  # of `tokens`
    content_scores: list[Score] = field(default_factory=list)  # of the content in `pieces`
    prompt_scores: list[Score] = field(default_factory=list)  # from the prompt's second token
    prompt_logits: list[Floats] = field(default_factory=list)
    logits: list[Floats] = field(default_factory=list)
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    accepted_drafts: int = 0
    # A beam's state in mid-search. It stands alone, and is no part of the result.
    interim: bool = False
    # The caller has had it already, from a worker that died.
    replayed: bool = False
    finish: Finish | None = None

    def extend(self, later: "Delta") -> None:
        self.tokens += later.tokens
        self.pieces += later.pieces
        self.scores += later.scores
        self.content_scores += later.content_scores
        self.prompt_scores += later.prompt_scores
        self.prompt_logits += later.prompt_logits
        self.logits += later.logits
        self.cached_tokens += later.cached_tokens
        self.reasoning_tokens += later.reasoning_tokens
        self.accepted_drafts += later.accepted_drafts
        self.finish = later.finish

    def text(self, part: Part) -> str:
        return "".join([piece.text for piece in self.pieces if piece.part is part])

    def blocks(self) -> list[Block]:
        """The pieces joined. Only the first block can be bare arguments, of an earlier call."""
        runs: list[tuple[Piece, list[str]]] = []
        for piece in self.pieces:
            if not runs or piece.part not in (_continuing(runs[-1][0].part), Part.ARGUMENTS):
                runs.append((piece, []))
            if piece.part is not Part.CALL:
                runs[-1][1].append(piece.text)
        return [
            Block(first.part, "".join(texts), first.text * (first.part is Part.CALL), first.call_id)
            for first, texts in runs
        ]


def _continuing(part: Part) -> Part:
    return Part.ARGUMENTS if part is Part.CALL else part
