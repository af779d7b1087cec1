"""One choice's tokens on their way to pieces: decoding, the parser, then stop strings."""

import codecs
import secrets
from collections import deque

from inferpool_worker.arrays import Tokens, as_tokens
from inferpool_worker.events import Cause, Delta, Finish, Part, Piece, Score
from inferpool_worker.parsing import harmony, think
from inferpool_worker.parsing.plan import OutputPlan, Parser, Segment
from inferpool_worker.parsing.stops import StopFilter
from inferpool_worker.text.vocabulary import Vocabulary

Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Transcript:
    """Adds to the delta that it is handed whatever each token lets out."""

    def __init__(
        self, plan: OutputPlan, stops: tuple[str, ...], vocabulary: Vocabulary, key: str = ""
    ) -> None:
        """The ids of calls follow from `key`. Without one they are random."""
        self._key = key
        self._plan, self._vocabulary = plan, vocabulary
        self._decoder = Utf8Decoder("replace")
        self._stops = StopFilter(stops)
        self._markers: tuple[int, ...] = ()
        self.parser: Parser = think.ThinkParser(plan)
        if plan.reasoning == "harmony":
            self._markers = markers = harmony.find_markers(vocabulary)
            self.parser = harmony.HarmonyParser(markers, tools_active=plan.tools is not None)
        self._made_calls, self._strips_space = 0, plan.strip_leading_space
        # Positions in characters: of all text, decoded and parsed; of content, found and let out.
        self._decoded = self._parsed = self._content_found = self._content_out = 0
        # Tokens whose text is not yet known to be content or reasoning: (start, end, score).
        self._unplaced: deque[tuple[int, int, Score | None]] = deque()
        # Scores of content that a stop string may still remove, with their place in the content.
        self._held_scores: deque[tuple[int, Score]] = deque()

    @property
    def missing_bytes(self) -> int:
        """How many bytes the current character still needs."""
        begun = self._decoder.getstate()[0]
        return (2 if begun[0] < 0xE0 else 3 if begun[0] < 0xF0 else 4) - len(begun) if begun else 0

    def reasoning_closer(self) -> Tokens:
        """The tokens that end reasoning."""
        encode = self._vocabulary.encode_within
        if isinstance(markers := self._markers, harmony.Markers):
            return as_tokens([markers.end, markers.start]) + encode("assistant")
        return encode(think.CLOSE)

    def feed(self, token: int, score: Score | None, delta: Delta, *, stops: bool) -> Finish | None:
        data = b"" if token in self._markers else self._vocabulary.visible[token]
        if self._strips_space and data:
            data, self._strips_space = data.removeprefix(b" "), False
        text = self._decoder.decode(data, token in self._markers)
        start, self._decoded = self._decoded, self._decoded + len(text)
        if score:
            score.offset = start
        if data:
            self._unplaced.append((start, self._decoded + bool(self.missing_bytes), score))
        return self._route(self.parser.feed(token, text), delta, stops)

    def close(self, finish: Finish, score: Score | None, delta: Delta) -> Finish:
        """Let out what was held back. `score` is that of a last token which adds no text."""
        if self._stops.matched is not None:
            return finish
        rest = self._decoder.decode(b"", True)
        if score:
            score.offset = self._decoded + len(rest)
        segments = self.parser.feed(-1, rest) + self.parser.flush()
        if stopped := self._route(segments, delta, stops=True):
            return stopped
        self._let_out(self._stops.flush(), delta)
        # Callers often name the model's own end token as a stop.
        between_calls = finish.stop is not None and self.parser.may_open_call
        by_itself = finish.cause is Cause.END or between_calls
        return Finish(Cause.TOOL_CALLS) if self._made_calls and by_itself else finish

    def _route(self, segments: list[Segment], delta: Delta, stops: bool) -> Finish | None:
        for part, text, width in segments:
            self._place_tokens(part, width, delta)
            if not text or part is Part.MARKUP:
                continue
            if part is Part.CONTENT:
                self._content_found += len(text)
                self._let_out(self._stops.feed(text, active=stops), delta)
                if self._stops.matched is not None:
                    return Finish(Cause.STOP_STRING, self._stops.matched)
            elif part is Part.CALL and self._plan.tools:
                self._let_out(self._stops.flush(), delta)
                self._made_calls += 1
                key = f"{self._key or secrets.token_hex(16)} {self._made_calls}"
                delta.pieces.append(Piece(part, text, self._plan.tools.format.new_id(key)))
            elif part is Part.ARGUMENTS or self._plan.shows_reasoning:
                delta.pieces.append(Piece(part, text))
        return None

    def _place_tokens(self, part: Part, width: int, delta: Delta) -> None:
        """Give the tokens that overlap the next `width` characters to that part."""
        begin, self._parsed = self._parsed, self._parsed + width
        while width and self._unplaced and self._unplaced[0][0] < self._parsed:
            start, end, score = self._unplaced[0]
            if part is Part.REASONING:
                delta.reasoning_tokens += 1
            elif part is Part.CONTENT:
                if score:
                    self._held_scores.append((self._content_found + max(start - begin, 0), score))
            elif end > self._parsed:
                return  # its other characters may yet be content
            self._unplaced.popleft()

    def _let_out(self, content: str, delta: Delta) -> None:
        if content:
            delta.pieces.append(Piece(Part.CONTENT, content))
            self._content_out += len(content)
            while self._held_scores and self._held_scores[0][0] < self._content_out:
                delta.content_scores.append(self._held_scores.popleft()[1])
