"""A choice that another worker began. Its tokens so far are prefilled like a prompt."""

from itertools import accumulate, chain

from inferpool.resumption import HEADER
from inferpool_worker.arrays import Floats, Tokens, as_tokens
from inferpool_worker.engine.choice import Choice
from inferpool_worker.engine.kv_cache import Sequence
from inferpool_worker.engine.runner import Answers
from inferpool_worker.events import Delta
from inferpool_worker.sampling.summary import Draw
from inferpool_worker.schema import invalid


class ResumedChoice(Choice):
    """As the prefill goes on, each token passes through the rules and parsers as it did when it
    was drawn. That yields the same deltas again, and leaves the state that the other worker had."""

    def start(self) -> None:
        super().start()
        generation = self.generation
        self._steps = generation.replay[self.index % generation.choices]
        self._ends = set(accumulate(map(len, self._steps)))
        self._open, self._closed = self.opening, list[Delta]()
        self.opening.replayed = bool(self._steps)
        # `_tokens` is what the rules have seen, and lags behind the sequence during the replay.
        if replayed := as_tokens(chain.from_iterable(self._steps)):
            self.sequences[0].tokens = self._tokens + replayed
        self._given += len(replayed)
        # What is yet to be sent may hold these tokens' scores, such as a running total.
        self._unread = min(self._unread, len(self._tokens) - 1) if self._scored else self._given

    @property
    def _replaying(self) -> bool:
        return len(self._tokens) < self._given

    def reusable(self, sequence: Sequence) -> int:
        """Nothing that is yet to be replayed, so that no step has more than its chunk to do."""
        return min(super().reusable(sequence), len(self._tokens) - 1)

    def draft(self, *, boldly: bool) -> Tokens:
        return as_tokens() if self._replaying else super().draft(boldly=boldly)

    def draws(self, count: int) -> list[Draw]:
        return self._draws_from(len(self.sequences[0].tokens) - len(self.generation.prompt), count)

    def read_given(self, logits: Answers) -> list[Delta]:
        super().read_given(logits)
        while not self._scored and self._replaying:
            if len(self._tokens) > self.sequences[0].computed:
                break
            self._replay_token(None)
        deltas, self._closed = self._closed, []
        return deltas

    def _read(self, row: Floats, position: int) -> None:
        super()._read(row, position)
        if position == len(self._tokens) < self._given:
            self._replay_token(row)

    def _replay_token(self, raw: Floats | None) -> None:
        token = self.sequences[0].tokens[len(self._tokens)]
        allowed = self._spend_budget()
        if token != self._forced[0] if self._forced else allowed is not None and not allowed[token]:
            raise invalid(HEADER, "the notes go past the thinking budget", "invalid_replay")
        self._accept(token, raw, self._open)
        if self._generated in self._ends:
            self._open.accepted_drafts = len(self._open.tokens) - 1
            self._closed.append(self._open)
            self._open = Delta(self.index, replayed=True)
        if not self._replaying:
            self._tokens = self.sequences[0].tokens
        elif self.done:
            raise invalid(HEADER, "the notes go past the end of the answer", "invalid_replay")
