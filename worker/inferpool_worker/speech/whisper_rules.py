"""Which tokens Whisper may write: a language, a task, then text between pairs of timestamps."""

from typing import Any

import numpy as np

from inferpool_worker.arrays import Floats, Tokens
from inferpool_worker.sampling.logprobs import log_normaliser

SECONDS_PER_TIMESTAMP = 0.02


class WhisperTokens:
    """From generation_config.json. A model for English alone has no languages and no tasks."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.start: int = config["decoder_start_token_id"]
        self.end: int = config["eos_token_id"]
        self.previous: int = config["prev_sot_token_id"]
        self.no_speech: int = config["no_timestamps_token_id"] - 1
        self.first_time: int = config["no_timestamps_token_id"] + 1
        self.latest_start: int = config.get("max_initial_timestamp_index", 50)
        named: dict[str, int] = config.get("lang_to_id") or {}
        self.languages = {name.strip("<|>"): token for name, token in named.items()}
        self.tasks: dict[str, int] = config.get("task_to_id") or {}
        controls = range(self.end + 1, self.first_time)
        self.suppressed = np.array([*config.get("suppress_tokens", ()), *controls])


class WhisperRule:
    """For one sequence, whose prompt ends with the start token."""

    def __init__(self, tokens: WhisperTokens, header: list[list[int]]) -> None:
        """`header` lists the tokens allowed at each of the first positions."""
        self._tokens, self._header = tokens, header
        self.no_speech = 0.0  # the probability that the model gave it

    def __call__(self, logits: Floats, generated: Tokens) -> None:
        if not generated:
            self.no_speech = float(np.exp(logits[self._tokens.no_speech] - log_normaliser(logits)))
        if len(generated) < len(self._header):
            allowed = self._header[len(generated)]
            kept, logits[:] = logits[allowed], -np.inf
            logits[allowed] = kept
        else:
            logits[self._tokens.suppressed] = -np.inf
            self._order_times(logits, generated[len(self._header) :])

    def _order_times(self, logits: Floats, written: Tokens) -> None:
        first = self._tokens.first_time
        if not written:
            logits[:first] = logits[first + self._tokens.latest_start + 1 :] = -np.inf
            return
        if written[-1] >= first and (len(written) == 1 or written[-2] >= first):
            logits[first:] = -np.inf  # a segment has just opened
            return
        closed = written[-1] >= first
        if closed:
            logits[: self._tokens.end] = -np.inf
        latest = next(token for token in reversed(written) if token >= first)
        logits[first : latest + (not closed)] = -np.inf
        times = logits[latest + (not closed) :]
        if len(times) and log_normaliser(times) > logits[:first].max():
            logits[:first] = -np.inf
