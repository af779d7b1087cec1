"""From an audio file to timed text, with Whisper on the engine."""

import asyncio
import dataclasses
import hashlib
import zlib
from collections import OrderedDict, deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from inferpool_worker import metrics
from inferpool_worker.arrays import as_tokens
from inferpool_worker.engine.job import Job
from inferpool_worker.events import Delta
from inferpool_worker.generation import Generation
from inferpool_worker.media.attached import Source
from inferpool_worker.media.audio import samples_of
from inferpool_worker.parsing.ending import Ending
from inferpool_worker.sampling.fields import Sampling
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.speech.heard import Heard, Hearing, Segment
from inferpool_worker.speech.spectrogram import RATE, spectrogram_of
from inferpool_worker.speech.whisper_rules import SECONDS_PER_TIMESTAMP, WhisperRule, WhisperTokens
from inferpool_worker.speech.windows import Window, windows_of

_WINDOWS_AT_ONCE = 8  # of one recording
# Whisper's own signs of a failed attempt, and the temperatures of the further ones.
_LOOPING, _UNSURE, _NO_SPEECH = 2.4, -1.0, 0.6
_RETRIES = (0.2, 0.4, 0.6, 0.8, 1.0)
_SURELY_NO_SPEECH = 0.8
_SHORTEST_REST = 1.0  # seconds
_KEPT_TEXTS = 1024


class Transcriber:
    def __init__(self, model: TextModel, tokens: WhisperTokens) -> None:
        self.model, self._tokens = model, tokens
        self._vocabulary = model.markup.vocabulary
        self._names = {token: name for name, token in tokens.languages.items()}
        # Bounds the decoded audio in memory, however many requests wait.
        self._recordings = asyncio.Semaphore(model.runner.slots)
        self._texts: OrderedDict[tuple[str, bytes], str] = OrderedDict()

    async def text_of(self, data: bytes, tenant: str, param: str) -> str:
        """Remembered, since a conversation sends its earlier recordings with every turn."""
        key = tenant, (await asyncio.to_thread(hashlib.sha256, data)).digest()
        text = self._texts.pop(key, None)
        if text is None:
            text = (await self.transcribe(data, Hearing(tenant=tenant), param)).text
        self._texts[key] = text
        if len(self._texts) > _KEPT_TEXTS:
            self._texts.popitem(last=False)
        return text

    async def transcribe(self, data: bytes, hearing: Hearing, param: str) -> Heard:
        heard = Heard()
        async with aclosing(self.stretches(data, hearing, param)) as stretches:
            async for stretch in stretches:
                heard.extend(stretch)
        return heard

    async def stretches(self, data: bytes, hearing: Hearing, param: str) -> AsyncGenerator[Heard]:
        """In order. Windows run side by side once the language is known."""
        if hearing.language not in (None, *(self._tokens.languages or ["en"])):
            raise invalid("language", "is not the ISO 639-1 code of a language of this model")
        if not self._tokens.languages:
            hearing = dataclasses.replace(hearing, language="en")
        windows, running = windows_of(samples_of(data, RATE, param)), deque[asyncio.Task[Heard]]()
        async with self._recordings:
            try:
                while (window := await asyncio.to_thread(next, windows, None)) or running:
                    if window:
                        running.append(asyncio.create_task(self._window(window, hearing)))
                    if not (window and hearing.language and len(running) < _WINDOWS_AT_ONCE):
                        stretch = await running.popleft()
                        hearing = dataclasses.replace(
                            hearing, language=hearing.language or stretch.language
                        )
                        yield stretch
            finally:
                for task in running:
                    task.cancel()

    async def _window(self, window: Window, hearing: Hearing) -> Heard:
        heard = Heard(window.start + window.seconds, hearing.language)
        while not window.is_silent:
            window = window.from_first_sound()
            whole, language = await self._best_attempt(window, hearing)
            if whole is None:
                break
            segments, resume = self._segments(whole, window)
            heard.extend(Heard(heard.seconds, language, segments))
            if resume is None:
                break
            window, hearing = window.after(resume), dataclasses.replace(hearing, language=language)
        return heard

    async def _best_attempt(self, window: Window, hearing: Hearing) -> tuple[Segment | None, str]:
        """All that was said in the window, or None for no speech; and its language."""
        form = self.model.source_format
        assert form is not None
        assert form.spectrogram is not None
        data = await asyncio.to_thread(spectrogram_of, window.samples, *form.spectrogram)
        source, attempts = Source(data, form.longest), []
        for temperature in [hearing.temperature] if hearing.temperature else [0, *_RETRIES]:
            whole, language = await self._attempt(source, hearing, temperature)
            unsure = whole.avg_logprob < _UNSURE
            if whole.no_speech_prob > (_NO_SPEECH if unsure else _SURELY_NO_SPEECH):
                return None, language
            if not unsure and whole.compression_ratio <= _LOOPING:
                return whole, language
            attempts.append(whole)
        return max(
            attempts, key=lambda a: (a.compression_ratio <= _LOOPING, a.avg_logprob)
        ), language

    async def _attempt(self, source: Source, hearing: Hearing, heat: float) -> tuple[Segment, str]:
        tokens, half = self._tokens, self.model.context // 2
        header: list[list[int]] = []
        if tokens.languages:
            named = [tokens.languages[hearing.language]] if hearing.language else list(self._names)
            header = [named, [tokens.tasks[hearing.task]]]
        prompt = as_tokens([tokens.start])
        if text := hearing.prompt.strip()[-half * self._vocabulary.longest_token :]:
            earlier = self._vocabulary.encode(" " + self._vocabulary.as_plain_text(text))
            prompt = as_tokens([tokens.previous]) + earlier[2 - half :] + prompt
        rule = WhisperRule(tokens, header)
        generation = Generation(
            prompt=prompt,
            ending=Ending(half, 0, frozenset([tokens.end])),
            sampling=Sampling(temperature=heat, seed=None if hearing.temperature else 0),
            logprobs=0,
            tenant=hearing.tenant,
            speculate=self.model.settings.speculate,
            first_draft=as_tokens(allowed[0] for allowed in header),
            media=source,
            rule=rule,
        )
        result = await self._run(generation)
        written = [token for token in result.tokens[len(header) :] if token != tokens.end]
        scores = [score.logprob for score in result.scores[len(header) :]]
        text = self.spelled(written)
        ratio = len(text.encode()) / len(zlib.compress(text.encode()))
        whole = Segment(0, 0, text, written, heat, sum(scores) / len(scores), ratio, rule.no_speech)
        return whole, self._names[result.tokens[0]] if header else "en"

    async def _run(self, generation: Generation) -> Delta:
        job, result = Job([generation]), Delta(0)
        with self.model.engine.running(job):
            while not result.finish:
                for delta in await job.next_deltas():
                    result.extend(delta)
        metrics.GENERATED_TOKENS.inc(len(result.tokens))
        return result

    def spelled(self, tokens: list[int]) -> str:
        spelled = (self._vocabulary.visible[token] for token in tokens if token < self._tokens.end)
        return b"".join(spelled).decode(errors="replace")

    def _segments(self, whole: Segment, window: Window) -> tuple[list[Segment], float | None]:
        """Also where to go on from, if the model stopped before the window's end."""
        first, start = self._tokens.first_time, 0.0
        segments: list[Segment] = []
        words: list[int] = []

        def close(end: float) -> None:
            if (text := self.spelled(words)).strip():
                begins, ends = (
                    round(window.start + min(t, window.seconds), 2) for t in (start, end)
                )
                segment = dataclasses.replace(
                    whole, start=begins, end=ends, text=text, tokens=words
                )
                segments.append(segment)

        for token in whole.tokens:
            if token < first:
                words.append(token)
            else:
                close((token - first) * SECONDS_PER_TIMESTAMP)
                start, words = (token - first) * SECONDS_PER_TIMESTAMP, []
        ended = not words and len(whole.tokens) > 1 and whole.tokens[-2] < first
        if not ended and segments and _SHORTEST_REST <= start <= window.seconds - _SHORTEST_REST:
            return segments, start
        close(window.seconds)
        return segments, None
