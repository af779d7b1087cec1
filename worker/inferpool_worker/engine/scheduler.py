"""Continuous batching: who runs in each step, with how many tokens."""

import bisect
import itertools
import logging
import time
from typing import NamedTuple

from inferpool.errors import ApiError
from inferpool_worker import metrics
from inferpool_worker.arrays import Tokens, as_tokens
from inferpool_worker.engine.beams import BeamSearch
from inferpool_worker.engine.choice import Choice
from inferpool_worker.engine.drafts import FinishedTexts
from inferpool_worker.engine.fairness import UNCONTESTED, Behind, Rank, Turns, crowded_out, ranked
from inferpool_worker.engine.job import Job, Mail
from inferpool_worker.engine.kv_cache import KvCache, Sequence
from inferpool_worker.engine.resumed_choice import ResumedChoice
from inferpool_worker.engine.runner import Answers, Row, Runner, is_finite
from inferpool_worker.engine.task import Task
from inferpool_worker.sampling.summary import Step
from inferpool_worker.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

# While streams are running, prompt chunks are sized so that a step takes about this long.
STEP_SECONDS = 0.09
_SMALLEST_CHUNK = 8
# Up to this many sequences, a step's time goes into reading the weights, and guesses cost little.
_NARROW_STEP = 8
# Steps in a row that other tenants sit out, for the prompt of one that they have crowded out.
_HURRIED_STEPS = 3
# Its next request will wait for a step to end, so for a while steps are kept this short.
_SHORT_STEP_SECONDS, _SHORT_STEPS_FOR_SECONDS = 0.01, 10


class _Share(NamedTuple):
    """What a sequence does in a step."""

    task: Task
    sequence: Sequence
    new_tokens: int
    draft: Tokens


def divide(budget: int, needs: list[int]) -> list[int]:
    """Short prompts go first, but the oldest, which is listed first, is sure of a quarter."""
    counts = [min(needs[0], budget // 4)] + [0] * (len(needs) - 1)
    budget -= counts[0]
    for i in sorted(range(len(needs)), key=needs.__getitem__):
        more = min(needs[i] - counts[i], budget)
        counts[i] += more
        budget -= more
    return counts


class Scheduler:
    """Single-threaded, and free of I/O: `step` returns what is to be sent to whom."""

    def __init__(self, runner: Runner, vocabulary: Vocabulary, shared_draft_bytes: int = 0) -> None:
        self.runner, self._vocabulary = runner, vocabulary
        self.cache = KvCache(runner)
        self._summarised = isinstance(runner, Step)
        self._spare_drafts = 0  # in this step
        self._finished_texts = FinishedTexts(shared_draft_bytes)
        self._arrivals = itertools.count()
        self._ranks: dict[Task, Rank] = {}  # both lists are in this order
        self._ranks_are_stale = False
        self._hurried_steps = 0
        self._short_steps_until, self._turns = 0.0, Turns()
        self._waiting: list[Task] = []
        self._running: list[Task] = []
        self._tasks: dict[Job, list[Task]] = {}
        self._chunk = 4 * _SMALLEST_CHUNK
        self._mail: Mail = []

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def add(self, job: Job) -> None:
        tasks, index = self._tasks.setdefault(job, []), 0
        for generation in job.generations:
            if beams := generation.beams:
                tasks.append(
                    BeamSearch(job, generation, index, self._vocabulary, beams, self.cache)
                )
            else:
                kind = ResumedChoice if generation.replay else Choice
                tasks += (
                    kind(job, generation, index + i, self._vocabulary, self._finished_texts)
                    for i in range(generation.choices)
                )
            index += generation.choices
        for task in tasks:
            self._ranks[task] = Rank(UNCONTESTED, (-job.priority, next(self._arrivals)))
        self._waiting += tasks
        self._ranks_are_stale = True

    def step(self) -> Mail:
        self._mail = []
        try:
            self._end_overdue_jobs()
            self._admit()
            if shares := self._plan():
                self._run(shares)
        except Exception as error:
            log.exception("a step of the model failed")
            for job in {task.job for task in self._running or self._waiting[:1]}:
                self._fail(job, error)
        return self._mail

    def _end_overdue_jobs(self) -> None:
        now = time.monotonic()
        for job in [job for job in self._tasks if job.cancelled or job.deadline <= now]:
            if job.cancelled or not job.started:
                self._fail(
                    job, ApiError(504, "the timeout passed before any token", code="timeout")
                )
                continue
            for task in self._tasks[job][:]:
                self._mail += ((job, delta) for delta in task.expire())
                self._remove(task)

    def _admit(self) -> None:
        if self._ranks_are_stale:
            self._ranks = ranked(self._running, self._waiting, self._ranks)
            self._ranks_are_stale = False
            for tasks in (self._running, self._waiting):
                tasks.sort(key=self._ranks.__getitem__)
        self._fill_slots()
        if self._waiting and self._running:
            first, last = self._waiting[0], self._running[-1]
            is_owed = self._ranks[first].claim < self._ranks[last].claim
            if is_owed and first.job.tenant is not last.job.tenant:
                self._preempt(last)
                self._fill_slots()

    def _fill_slots(self) -> None:
        free_slots = self.runner.slots - sum(task.slots for task in self._running)
        for task in self._waiting[: 2 * free_slots]:
            if task.slots > free_slots:
                return
            if not task.sequences:
                task.start()
            first = task.sequences[0]
            cached = self.cache.cached_blocks(first, task.reusable(first))
            if self._prefix_is_on_its_way(task, len(cached)):
                continue
            needed = sum(self.cache.blocks_for(len(each.tokens) + 1) for each in task.sequences)
            if self._running and not self.cache.has_room(needed, cached):
                return
            for sequence in task.sequences:
                self.cache.open(sequence, task.reusable(sequence))
                self.cache.reserve(sequence, len(sequence.tokens))
            task.note_cached(first.computed)
            self._move(task, self._waiting, self._running)
            free_slots -= task.slots

    def _prefix_is_on_its_way(self, task: Task, cached_blocks: int) -> bool:
        """Whether a running prompt is about to compute this one's next block."""
        sequence, end = task.sequences[0], (cached_blocks + 1) * self.runner.block_tokens
        return end <= task.reusable(sequence) and any(
            (leader := other.sequences[0]).computed < end <= len(other.generation.prompt)
            and other.generation.scope == task.generation.scope
            and leader.tokens[:end] == sequence.tokens[:end]
            for other in self._running
        )

    def _plan(self) -> list[_Share]:
        self._make_room()
        self._spare_drafts = self.runner.max_step_tokens
        behind = [
            (task, sequence, len(sequence.tokens) - sequence.computed)
            for task in self._running
            for sequence in task.runnable()
        ]
        behind = self._hurried(behind)
        if self._wants_short_steps():
            behind = self._turns.next(behind, self._chunk)
        shares = [self._share(*entry) for entry in behind if entry[2] == 1]
        prompts = [entry for entry in behind if entry[2] > 1]
        if not prompts:
            return shares
        paced = shares or self._wants_short_steps()
        budget = self._chunk if paced else self.runner.max_step_tokens
        counts = divide(budget, [missing for _, _, missing in prompts])
        chunks = zip(prompts, counts, strict=True)
        return shares + [self._share(task, sequence, n) for (task, sequence, _), n in chunks if n]

    def _hurried(self, behind: list[Behind]) -> list[Behind]:
        """A tenant that is crowded out reads its prompt as fast as it would alone."""
        unanswered = {task.job.tenant for task, _, _ in behind if not task.job.started}
        tenants = unanswered and unanswered & crowded_out(self._running)
        if not tenants or self._hurried_steps == _HURRIED_STEPS:
            self._hurried_steps = 0
            return behind
        self._hurried_steps += 1
        self._short_steps_until = time.monotonic() + _SHORT_STEPS_FOR_SECONDS
        return [entry for entry in behind if entry[0].job.tenant in tenants]

    def _wants_short_steps(self) -> bool:
        return not self._hurried_steps and time.monotonic() < self._short_steps_until

    def _make_room(self) -> None:
        """Every running sequence gets blocks for its tokens. The last in line give theirs up."""
        for task in self._running[:]:
            for sequence in task.sequences:
                while sequence.slot >= 0 and not self.cache.reserve(sequence, len(sequence.tokens)):
                    self._preempt(self._running[-1])

    def _preempt(self, task: Task) -> None:
        metrics.PREEMPTIONS.inc()
        for sequence in task.sequences:
            self.cache.close(sequence)
        self._move(task, self._running, self._waiting)

    def _share(self, task: Task, sequence: Sequence, count: int) -> _Share:
        length = len(sequence.tokens)
        boldly = len(self._running) <= _NARROW_STEP
        draft = task.draft(boldly=boldly) if sequence.computed + count == length else as_tokens()
        if draft:
            self._spare_drafts -= len(draft)
            if self._spare_drafts < 0 or not self.cache.reserve(sequence, length + len(draft)):
                draft = as_tokens()
        return _Share(task, sequence, count, draft)

    def _run(self, shares: list[_Share]) -> None:
        rows = [_row(share, self._summarised) for share in shares]
        started = time.perf_counter()
        logits = self.runner.run(rows)
        self._pace(rows, time.perf_counter() - started)
        end = 0
        for share, row in zip(shares, rows, strict=True):
            start, end = end, end + row.answers
            if share.task.job not in self._tasks:
                continue
            try:
                if not all(map(is_finite, logits[start:end])):
                    message = "the model produced logits that are not finite; try another precision"
                    raise ApiError(500, message, code="non_finite_logits")
                self._advance(share, logits[start:end])
            except Exception as error:
                if not isinstance(error, ApiError):
                    log.exception("a request failed")
                self._fail(share.task.job, error)

    def _pace(self, rows: list[Row], seconds: float) -> None:
        metrics.MODEL_SECONDS.inc(seconds)
        prompt_tokens = sum(len(row.tokens) - row.answers for row in rows)
        if prompt_tokens >= _SMALLEST_CHUNK:
            is_short = time.monotonic() < self._short_steps_until
            wanted = _SHORT_STEP_SECONDS if is_short else STEP_SECONDS
            fitting = int(prompt_tokens * wanted / seconds)
            if seconds > wanted or fitting > self._chunk:
                least = _SMALLEST_CHUNK if is_short else 2 * _SMALLEST_CHUNK
                self._chunk = max(min(fitting, self.runner.max_step_tokens), least)

    def _advance(self, share: _Share, logits: Answers) -> None:
        task, sequence, new_tokens, draft = share
        sequence.computed += new_tokens
        deltas = task.read_given(logits)
        if sequence.computed == len(sequence.tokens) and not task.done:
            deltas += task.advance(sequence, logits[-1 - len(draft) :], draft)
        for delta in deltas:
            task.job.started = True
            self._mail.append((task.job, delta))
        if task.done:
            self._remove(task)
        else:
            self.cache.publish(sequence)

    def _move(self, task: Task, source: list[Task], target: list[Task]) -> None:
        source.remove(task)
        bisect.insort(target, task, key=self._ranks.__getitem__)

    def _remove(self, task: Task) -> None:
        (self._running if task in self._running else self._waiting).remove(task)
        del self._ranks[task]
        self._ranks_are_stale = True
        for sequence in task.sequences:
            self.cache.close(sequence)
        self._tasks[task.job].remove(task)
        if not self._tasks[task.job]:
            del self._tasks[task.job]

    def _fail(self, job: Job, error: Exception) -> None:
        if not isinstance(error, ApiError):
            error = ApiError(500, "the model failed; the worker's log says why", code="model_error")
        self._mail.append((job, error))
        for task in self._tasks[job][:]:
            self._remove(task)


def _row(share: _Share, summarised: bool) -> Row:
    task, sequence, new_tokens, draft = share
    start, generation = sequence.computed, task.generation
    tokens = sequence.tokens[start : start + new_tokens] + draft
    answers = task.answers(sequence, new_tokens) + len(draft)
    positions = None
    if given := generation.positions:
        last = len(given) - 1
        places = range(start, start + len(tokens))
        positions = as_tokens(given[min(i, last)] + max(i - last, 0) for i in places)
    draws = task.draws(answers) if summarised else ()
    slot, blocks, media = sequence.slot, sequence.block_ids, generation.media
    return Row(slot, blocks, start, tokens, answers, generation.adapter, positions, media, draws)
