"""A chat reply that is also spoken, phrase by phrase, while the text is still being written."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from inferpool_worker.api.chat_reply import ChatReply
from inferpool_worker.api.chat_request import ChatRequest, EarlierAudio
from inferpool_worker.engine.job import Job
from inferpool_worker.events import Delta, Part
from inferpool_worker.generation import Generation
from inferpool_worker.served import TextModel
from inferpool_worker.speech.phrases import Phrases

if TYPE_CHECKING:
    from inferpool_worker.speech.voice import Voice

_ID_SECONDS = 10 * 365 * 86_400  # an id holds its transcript, so it never really expires
_WHOLE_BYTES = 6  # whole samples, and no padding: OpenAI's SDK joins the deltas as base64


class SpokenReply(ChatReply):
    resumable = False  # its sound is not the same twice

    def __init__(
        self,
        model: TextModel,
        generations: list[Generation],
        body: ChatRequest,
        session: str | None,
        voice: "Voice",
    ) -> None:
        super().__init__(model, generations, body, session)
        assert body.audio is not None
        self._voice, self._speaker = voice, voice.speaker(body.audio.voice_name, "audio.voice")
        kind = body.audio.format.removesuffix("16")
        self._phrases = [Phrases() for _ in self.results]
        self._writers = [voice.writer(kind) for _ in self.results]
        self._unsent = [b""] * len(self.results)
        self._waiting: list[Delta] = []

    async def next_deltas(self, job: Job) -> list[Delta]:
        """One at a time, each after the sound of the phrases that it completes."""
        self._waiting = self._waiting or await job.next_deltas()
        delta = self._waiting.pop(0)
        index, last = delta.index, delta.finish is not None
        phrases = self._phrases[index].feed(delta.text(Part.CONTENT), last=last)
        if phrases or last:
            sounds = [await self._voice.say(phrase, self._speaker) for phrase in phrases or [""]]
            write = self._writers[index].write
            self._unsent[index] += await asyncio.to_thread(write, np.concatenate(sounds), last=last)
        return [delta]

    def choice(self, delta: Delta, *, streamed: bool) -> dict[str, Any] | None:
        if (choice := super().choice(delta, streamed=streamed)) is None:
            return None
        audio: dict[str, object] = {"transcript": delta.text(Part.CONTENT)}
        unsent = self._unsent[delta.index]
        end = len(unsent) if delta.finish else len(unsent) // _WHOLE_BYTES * _WHOLE_BYTES
        data, self._unsent[delta.index] = unsent[:end], unsent[end:]
        if data:  # bytes are sent as base64
            audio["data"] = data if streamed else self._writers[delta.index].with_size(data)
        if delta.finish:
            audio["id"] = EarlierAudio.id_of(self.results[delta.index].text(Part.CONTENT))
            audio["expires_at"] = int(time.time()) + _ID_SECONDS
        choice["delta" if streamed else "message"]["audio"] = audio
        return choice
