"""Beam search. Each live beam is a sequence in the shared batch."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from inferpool_worker.arrays import Floats, Tokens, as_tokens
from inferpool_worker.engine.job import Job
from inferpool_worker.engine.kv_cache import KvCache, Sequence
from inferpool_worker.engine.runner import Answers, whole
from inferpool_worker.engine.task import Task
from inferpool_worker.events import Cause, Delta, Finish, Score
from inferpool_worker.generation import Beams, Generation
from inferpool_worker.parsing.transcript import Transcript
from inferpool_worker.sampling.logprobs import likeliest, log_normaliser, score
from inferpool_worker.sampling.sampler import Sampler
from inferpool_worker.text.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class _Path:
    """Generated tokens, as a link to the path before the last one."""

    before: "_Path | None"
    token: int
    length: int
    total: float
    scored: Score | None = None
    logits: Floats | None = None

    def steps(self) -> "list[_Path]":
        steps, path = [], self
        while path.before:
            steps.append(path)
            path = path.before
        return steps[::-1]


class BeamSearch(Task):
    def __init__(
        self,
        job: Job,
        generation: Generation,
        index: int,
        vocabulary: Vocabulary,
        beams: Beams,
        cache: KvCache,
    ) -> None:
        super().__init__(job, generation, index, vocabulary)
        self._beams, self._cache = beams, cache
        self._paths = [_Path(None, -1, 0, 0.0)]  # of `sequences`, best first
        # This round's logits, for the beams that have run. The others' may come a step later.
        self._logits: dict[Sequence, Floats] = {}
        self._finished: list[tuple[float, _Path, Finish]] = []

    def start(self) -> None:
        super().start()
        self._sampler = Sampler(self.generation, self.vocabulary, 0)

    def runnable(self) -> list[Sequence]:
        return [sequence for sequence in self.sequences if sequence not in self._logits]

    def advance(self, sequence: Sequence, logits: Answers, draft: Tokens) -> list[Delta]:
        self._logits[sequence] = whole(logits[0]).copy()
        if len(self._logits) < len(self.sequences):
            return []
        survivors = self._select()
        self._logits.clear()
        self.job.started = True
        if not survivors or self._cannot_improve(max(path.total for _, path in survivors)):
            return self._results()
        self._branch(survivors)
        shown = self._paths[: self.generation.choices] if self._beams.interim else []
        interim = [self._replay(path, None, self.index + i) for i, path in enumerate(shown)]
        return [dataclasses.replace(delta, interim=True) for delta in interim]

    def expire(self) -> list[Delta]:
        for path in self._paths:
            self._keep(path, Finish(Cause.DEADLINE))
        return self._results()

    def _select(self) -> list[tuple[Sequence, _Path]]:
        width, ending = self._beams.width, self.generation.ending
        considered = width * (1 + max(len(ending.eos | ending.stop_tokens), 1))
        candidates = []
        for rank, (sequence, path) in enumerate(zip(self.sequences, self._paths, strict=True)):
            raw = self._logits[sequence]
            scores = self._sampler.adjusted(raw - log_normaliser(raw), sequence.tokens, None)
            for token in likeliest(scores, considered).tolist():
                total = path.total + float(scores[token])
                candidates.append((-total - self._beams.diversity * rank, rank, token, total))
        survivors: list[tuple[Sequence, _Path]] = []
        for place, (_, rank, token, total) in enumerate(sorted(candidates)[:considered]):
            sequence = self.sequences[rank]
            path = self._extend(self._paths[rank], token, total, self._logits[sequence])
            if (finish := self._ends(sequence, path)) is None:
                survivors.append((sequence, path))
                if len(survivors) == width:
                    break
            elif place < width:
                self._keep(path, finish)
        return survivors

    def _extend(self, path: _Path, token: int, total: float, raw: Floats) -> _Path:
        alternatives = self.generation.logprobs
        scored = None if alternatives is None else score(raw, token, alternatives)
        kept = raw if self.generation.keep_logits else None
        return _Path(path, token, path.length + 1, total, scored, kept)

    def _ends(self, parent: Sequence, path: _Path) -> Finish | None:
        ending, tokens = self.generation.ending, parent.tokens + as_tokens([path.token])
        finish = (
            ending.by_token(path.token, path.length)
            or (self._may_end_stop_string(tokens) and self._replay(path, None, 0).finish)
            or ending.by_stop_word(tokens, path.length)
        )
        if finish:
            return finish
        if path.length >= ending.max_tokens:
            return Finish(Cause.LENGTH)
        return Finish(Cause.LOOP) if ending.is_looping(tokens, path.length) else None

    def _may_end_stop_string(self, tokens: Tokens) -> bool:
        """A cheap test, which spares most candidates a replay of their whole text."""
        visible = self.vocabulary.visible
        for stop in map(str.encode, self.generation.ending.stop_strings):
            tail = b"".join([visible[token] for token in tokens[-len(stop) :]])
            if stop in tail[-len(stop) - len(visible[tokens[-1]]) :]:
                return True
        return False

    def _normalised(self, total: float, length: int) -> float:
        with np.errstate(all="ignore"):
            return float(total / np.float64(max(length, 1)) ** self._beams.length_penalty)

    def _keep(self, path: _Path, finish: Finish) -> None:
        self._finished.append((self._normalised(path.total, path.length), path, finish))
        self._finished.sort(key=lambda entry: -entry[0])
        del self._finished[self._beams.width :]

    def _cannot_improve(self, best_total: float) -> bool:
        beams = self._beams
        if len(self._finished) < beams.width:
            return False
        hopeful = beams.early_stopping == 2 and beams.length_penalty > 0
        length = self.generation.ending.max_tokens if hopeful else self._paths[0].length + 1
        worst = self._finished[-1][0]
        return beams.early_stopping == 1 or self._normalised(best_total, length) <= worst

    def _branch(self, survivors: list[tuple[Sequence, _Path]]) -> None:
        """A parent's first child goes on in its place, and the others in those of dead beams."""
        parents = {parent for parent, _ in survivors}
        spare = [sequence for sequence in self.sequences if sequence not in parents]
        self.sequences = []
        for parent, _ in survivors:
            child = parent
            if parent in self.sequences:
                child = spare.pop() if spare else Sequence(self.generation, as_tokens())
                self._cache.fork(parent, child)
            self.sequences.append(child)
        for sequence in spare:
            self._cache.close(sequence)
        self._paths = [path for _, path in survivors]
        for sequence, path in zip(self.sequences, self._paths, strict=True):
            sequence.tokens.append(path.token)

    def _replay(self, path: _Path, finish: Finish | None, index: int) -> Delta:
        """The path as a single delta. Without `finish`, only a stop string ends it."""
        ending, delta = self.generation.ending, Delta(index)
        transcript = Transcript(self.generation.output, ending.stop_strings, self.vocabulary)
        silent = None
        for step in path.steps():
            scored = step.scored and dataclasses.replace(step.scored)
            delta.tokens.append(step.token)
            delta.scores += [scored] if scored else []
            delta.logits += [] if step.logits is None else [step.logits]
            if ending.by_token(step.token, step.length):
                silent = scored
            else:
                stops = step.length > ending.min_tokens
                delta.finish = transcript.feed(step.token, scored, delta, stops=stops)
        if finish:
            delta.finish = transcript.close(finish, silent, delta)
        return delta

    def _results(self) -> list[Delta]:
        self.done = True
        results = []
        for rank in range(self.generation.choices):
            # The masks may have left fewer hypotheses than were asked for.
            _, path, finish = self._finished[min(rank, len(self._finished) - 1)]
            results.append(result := Delta(self.index + rank))
            result.extend(self.opening)
            result.extend(self._replay(path, finish, result.index))
        return results
