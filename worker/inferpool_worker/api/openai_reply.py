"""The envelope that chat and legacy completions share."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

from inferpool.errors import ApiError
from inferpool_worker.api.fields import OpenAiFields
from inferpool_worker.api.reply import Reply
from inferpool_worker.api.wire import DONE, event
from inferpool_worker.events import Cause, Delta, Finish, Score
from inferpool_worker.generation import Generation
from inferpool_worker.served import TextModel
from inferpool_worker.text.vocabulary import Vocabulary

# `finish_reason`, and `stop_reason` unless that is the stop string or id.
_REASONS = {
    Cause.TOOL_CALLS: ("tool_calls", None),
    Cause.LENGTH: ("length", None),
    Cause.LOOP: ("length", "repetition_detected"),
    Cause.DEADLINE: ("length", "timeout"),
}


def reasons(finish: Finish | None) -> dict[str, object]:
    if finish is None:
        return {"finish_reason": None}
    reason, detail = _REASONS.get(finish.cause, ("stop", finish.stop))
    return {"finish_reason": reason, "stop_reason": detail}


def token_name(vocabulary: Vocabulary, token: int) -> str:
    """Tokens that are not valid UTF-8 are spelled by their bytes, so that names stay distinct."""
    spelling = vocabulary.spelling(token)
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def logprob_entries(vocabulary: Vocabulary, scores: list[Score]) -> list[dict[str, object]]:
    def entry(token: int, logprob: float) -> dict[str, object]:
        name, spelling = token_name(vocabulary, token), vocabulary.spelling(token)
        return {"token": name, "logprob": logprob, "bytes": list(spelling)}

    return [
        entry(score.token, score.logprob)
        | {"top_logprobs": [entry(*a) for a in score.alternatives]}
        for score in scores
    ]


class OpenAiReply(Reply):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: TextModel, generations: list[Generation], body: OpenAiFields) -> None:
        super().__init__(model, generations)
        self._options, self._name = body.stream_options, body.model

    @cached_property
    def _head(self) -> dict[str, object]:
        return {"id": self.id_prefix + self.id, "created": self.created, "model": self._name}

    @cached_property
    def _chunk_head(self) -> dict[str, object]:
        return self._head | {"object": self.chunk_object}

    @abstractmethod
    def choice(self, delta: Delta, *, streamed: bool) -> dict[str, Any] | None:
        """None when a chunk would say nothing."""

    def last_fields(self) -> dict[str, object]:
        """Added to the whole reply, or to the chunk that finishes it."""
        return {}

    def whole(self) -> object:
        choices = [self.choice(result, streamed=False) for result in self.results]
        rest = {"object": self.whole_object, "choices": choices, "usage": self._usage()}
        return self._head | rest | self.last_fields()

    def events(self, delta: Delta) -> bytes:
        if (choice := self.choice(delta, streamed=True)) is None:
            return b""
        chunk = {**self._chunk_head, "choices": [choice]}
        if self._options.continuous_usage_stats:
            chunk["usage"] = self._usage()
        return event(chunk if self.unfinished else chunk | self.last_fields())

    def closing(self) -> bytes:
        if not self._options.include_usage:
            return DONE
        return event(self._chunk_head | {"choices": [], "usage": self._usage()}) + DONE

    def failure(self, error: ApiError) -> bytes:
        return b"data: %b\n\n" % error.body("")

    def _usage(self) -> dict[str, object]:
        usage = self.usage
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.generated,
            "total_tokens": usage.prompt + usage.generated,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {
                "reasoning_tokens": usage.reasoning,
                "accepted_prediction_tokens": usage.accepted_drafts,
            },
        }
