"""One sampled continuation of a prompt."""

import numpy as np
from numpy.typing import NDArray

from inferpool_worker.arrays import Floats, Tokens, as_tokens
from inferpool_worker.engine.drafts import Drafter, FinishedTexts
from inferpool_worker.engine.job import Job
from inferpool_worker.engine.kv_cache import Sequence
from inferpool_worker.engine.runner import Answers, whole
from inferpool_worker.engine.task import Task
from inferpool_worker.events import Cause, Delta, Finish, Score
from inferpool_worker.generation import Generation
from inferpool_worker.parsing.transcript import Transcript
from inferpool_worker.sampling.logprobs import score
from inferpool_worker.sampling.sampler import Sampler
from inferpool_worker.sampling.summary import Draw, Summary
from inferpool_worker.text.vocabulary import Vocabulary


class Choice(Task):
    def __init__(
        self,
        job: Job,
        generation: Generation,
        index: int,
        vocabulary: Vocabulary,
        finished_texts: FinishedTexts,
    ) -> None:
        super().__init__(job, generation, index, vocabulary)
        self._finished_texts = finished_texts
        self._generated = 0

    def start(self) -> None:
        super().start()
        generation, vocabulary = self.generation, self.vocabulary
        self._tokens = self.sequences[0].tokens
        self._sampler = Sampler(generation, vocabulary, self.index % generation.choices)
        stops, key = generation.ending.stop_strings, generation.reply_id
        key = key and f"{key} {self.index}"
        self._transcript = Transcript(generation.output, stops, vocabulary, key)
        self._grammar = generation.grammar and generation.grammar.copy()
        shared = self._finished_texts.of(generation.scope)
        self._drafter = Drafter(generation.prediction.tobytes(), shared)
        self._budget = generation.output.thinking_budget  # tokens of reasoning that are left
        self._forced = as_tokens()  # what is left of the tokens that close reasoning
        self._scored = (
            generation.logprobs is not None or generation.keep_logits or self.reads_prompt
        )
        constrained = self._grammar or generation.grammar_after_budget or self._budget is not None
        self._needs_logits = bool(self._scored or constrained or self._sampler.needs_logits)

    def draws(self, count: int) -> list[Draw]:
        return self._draws_from(self._generated, count)

    def _draws_from(self, position: int, count: int) -> list[Draw]:
        if self._needs_logits:
            return []
        return [self._sampler.draw_at(position + ahead) for ahead in range(count)]

    def draft(self, *, boldly: bool) -> Tokens:
        generation = self.generation
        draft = self._forced if self._generated else generation.first_draft
        if not draft and generation.speculate:
            draft = self._drafter.propose(self._tokens, boldly=boldly)
        return draft[: max(generation.ending.max_tokens - self._generated - 1, 0)]

    def advance(self, sequence: Sequence, logits: Answers, draft: Tokens) -> list[Delta]:
        delta = Delta(self.index) if self._generated else self.opening
        if not self.generation.ending.max_tokens:
            return [self._finish(Finish(Cause.LENGTH), None, delta)]
        for position, row in enumerate(logits):
            token = self._choose(row)
            self._accept(token, row, delta)
            guessed = position < len(draft) and token == draft[position]
            delta.accepted_drafts += guessed
            if self.done or not guessed:
                break
        sequence.computed = len(self._tokens) - 1
        if draft:
            self._drafter.learn(len(draft), delta.accepted_drafts)
        return [delta]

    def expire(self) -> list[Delta]:
        if not self._generated:
            return [Delta(self.index, finish=Finish(Cause.DEADLINE))]
        return [self._finish(Finish(Cause.DEADLINE), None, Delta(self.index))]

    def _choose(self, raw: Floats | Summary) -> int:
        transcript, allowed = self._transcript, self._spend_budget()
        if self._forced:
            return self._forced[0]
        if self._grammar:
            allowed = self._grammar.allowed() & (True if allowed is None else allowed)
        if isinstance(raw, Summary) and allowed is None:
            return self._sampler.pick_from(raw, self._generated)
        logits = self._sampler.adjusted(whole(raw), self._tokens, allowed)
        tools = self.generation.output.tools
        if tools and tools.penalty and transcript.parser.may_open_call:
            # Active tools always have a grammar, so these logits are a copy.
            logits[list(tools.opening_tokens)] -= tools.penalty
        return self._sampler.pick(logits, self._generated)

    def _spend_budget(self) -> NDArray[np.bool_] | None:
        """Closes reasoning that has used up its budget, or returns the tokens to go before that."""
        spent = self._budget is not None and self._budget <= 0
        if not spent or self._forced or not self._transcript.parser.in_reasoning:
            return None
        if (allowed := self._ends_of_character()) is None:
            self._forced, self._grammar = self._transcript.reasoning_closer(), None
        return allowed

    def _ends_of_character(self) -> NDArray[np.bool_] | None:
        """The tokens that go on with an unfinished character, and do no more than finish it."""
        missing = self._transcript.missing_bytes
        lengths = self.vocabulary.continuations if missing else {}
        if not (fitting := [token for token, length in lengths.items() if length <= missing]):
            return None
        allowed = np.zeros(self.vocabulary.size, np.bool_)
        allowed[fitting] = True
        return allowed

    def _accept(self, token: int, raw: Floats | Summary | None, delta: Delta) -> None:
        generation, ending = self.generation, self.generation.ending
        self._tokens.append(token)
        self._generated += 1
        self._sampler.observe(token)
        delta.tokens.append(token)
        scored = None
        if raw is not None and generation.logprobs is not None:
            delta.scores.append(scored := score(whole(raw), token, generation.logprobs))
        if raw is not None and generation.keep_logits:
            delta.logits.append(whole(raw).copy())
        if finish := ending.by_token(token, self._generated):
            self._finish(finish, scored, delta)
            return
        self._follow_rules(token)
        stops = self._generated > ending.min_tokens
        if finish := self._transcript.feed(token, scored, delta, stops=stops) or self._other_end():
            self._finish(finish, None, delta)

    def _follow_rules(self, token: int) -> None:
        """Move the budget, the forced tokens and the grammar past this token."""
        if self._budget is not None and self._transcript.parser.in_reasoning:
            self._budget -= 1
        if self._forced:
            del self._forced[0]
            if not self._forced and (after := self.generation.grammar_after_budget):
                self._grammar = after.copy()
        elif self._grammar and token not in self.vocabulary.eos:
            self._grammar.advance(token)

    def _other_end(self) -> Finish | None:
        ending, generated = self.generation.ending, self._generated
        if finish := ending.by_stop_word(self._tokens, generated):
            return finish
        if self._grammar and self._grammar.finished:
            return Finish(Cause.END)
        if generated >= ending.max_tokens:
            return Finish(Cause.LENGTH)
        if ending.is_looping(self._tokens, generated):
            if not self._transcript.parser.in_reasoning:
                return Finish(Cause.LOOP)
            self._budget = 0
        return None

    def _finish(self, finish: Finish, scored: Score | None, delta: Delta) -> Delta:
        self.done = True
        delta.finish = self._transcript.close(finish, scored, delta)
        if self.generation.speculate:
            self._finished_texts.add(self.generation.scope, self._tokens)
        return delta
