"""The unit that the scheduler admits and preempts: one sampled choice, or one beam search."""

from abc import ABC, abstractmethod

from inferpool_worker.arrays import Floats, Tokens, as_tokens
from inferpool_worker.engine.job import Job
from inferpool_worker.engine.kv_cache import Sequence
from inferpool_worker.engine.runner import Answers, whole
from inferpool_worker.events import Delta
from inferpool_worker.generation import Generation
from inferpool_worker.sampling.logprobs import score
from inferpool_worker.sampling.summary import Draw
from inferpool_worker.text.vocabulary import Vocabulary


class Task(ABC):
    def __init__(
        self, job: Job, generation: Generation, index: int, vocabulary: Vocabulary
    ) -> None:
        self.job, self.generation, self.index = job, generation, index
        self.vocabulary = vocabulary
        self.slots = generation.beams.width if generation.beams else 1
        self.sequences: list[Sequence] = []
        self.done = self._admitted = False
        # What the prompt's pass found. It goes out with the first token.
        self.opening = Delta(index)
        # Positions before this need no logits, so they may come from the prefix cache.
        self.reads_prompt = generation.score_prompt or generation.keep_prompt_logits
        self._unread = 0 if self.reads_prompt else len(generation.prompt)
        self._given = len(generation.prompt)  # and with it, the tokens that are replayed

    def start(self) -> None:
        """Called when it first comes up for admission, so that a waiting task holds little."""
        self.sequences = [Sequence(self.generation, self.generation.prompt[:])]

    def note_cached(self, tokens: int) -> None:
        """Only the first admission counts: after a preemption it would find its own blocks."""
        if not self._admitted:
            self._admitted, self.opening.cached_tokens = True, tokens

    def reusable(self, sequence: Sequence) -> int:
        if self.generation.positions is not None:
            return 0
        reading = self._unread < self._given
        return self._unread if reading else len(sequence.tokens) - 1

    def answers(self, sequence: Sequence, new_tokens: int) -> int:
        """For how many of its next tokens, drafts aside, a step must return logits."""
        end = sequence.computed + new_tokens
        if self._unread < self._given:
            return max(end - self._unread, 0)
        return int(end == len(sequence.tokens))

    def read_given(self, logits: Answers) -> list[Delta]:
        """Take in what a step has computed of the given tokens."""
        if self._unread < self._given:
            for row in map(whole, logits[: self._given - self._unread]):
                self._unread += 1
                self._read(row, self._unread)
        return []

    def _read(self, row: Floats, position: int) -> None:
        """The logits for the token at this position."""
        generation = self.generation
        if generation.keep_prompt_logits and position <= len(generation.prompt):
            self.opening.prompt_logits.append(row.copy())
        if generation.score_prompt and position < len(generation.prompt):
            following = generation.prompt[position]
            self.opening.prompt_scores.append(score(row, following, generation.logprobs or 0))

    def runnable(self) -> list[Sequence]:
        return self.sequences

    def draft(self, *, boldly: bool) -> Tokens:
        return as_tokens()

    def draws(self, count: int) -> list[Draw]:
        """What a device needs to choose the next tokens. Nothing, where it cannot."""
        return []

    @abstractmethod
    def advance(self, sequence: Sequence, logits: Answers, draft: Tokens) -> list[Delta]:
        """Go on from the logits of the sequence's last token, and of each token of the draft."""

    @abstractmethod
    def expire(self) -> list[Delta]:
        """End at the deadline with what there is."""
