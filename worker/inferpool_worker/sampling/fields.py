"""Request fields that reach the engine as they are. docs/sampling.md gives each one's rule."""

import itertools
from typing import Annotated, Self

from pydantic import Field, model_validator

from inferpool_worker.schema import Body, Many, OrSingle

LONGEST_REPEAT = 512  # in tokens: how far back the repeat penalties compare
DEFAULT_RETENTION = 35

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Priority = Annotated[int, Field(ge=0, le=100)]
Milliseconds = Annotated[float, Field(ge=0)]


class Sampling(Body):
    repetition_penalty: float = Field(1, gt=0)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    lz_penalty: float = Field(0, ge=0)
    dry_multiplier: float = Field(0, ge=0)
    dry_base: float = Field(1.75, ge=1)
    dry_allowed_length: int = Field(2, ge=1, le=LONGEST_REPEAT)
    dry_sequence_breakers: Many[Annotated[str, Field(min_length=1, max_length=64)]] = Field(
        ["\n", ":", '"', "*"], max_length=32
    )
    dry_penalty_last_n: int = Field(-1, ge=-1)
    logit_bias: dict[
        Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, fail_fast=True)
    no_repeat_ngram_size: int = Field(0, ge=0, le=LONGEST_REPEAT)
    min_tokens: int = Field(0, ge=0)
    temperature: float = Field(1, ge=0, le=2)
    top_n_sigma: float = Field(0, ge=0)
    top_k: int = Field(0, ge=-1)
    min_p: float = Field(0, ge=0, le=1)
    top_p: float = Field(1, gt=0, le=1)
    top_p_decay: float = Field(1, gt=0, le=1)
    top_p_min: float = Field(1e-6, ge=0, le=1)
    top_p_reset_ids: Annotated[Many[TokenId], OrSingle] = []
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)


class RetainedRange(Body):
    token_start: int = Field(ge=0)
    token_end: int | None = None
    priority: Priority = DEFAULT_RETENTION
    duration_ms: Milliseconds | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.token_end is not None and self.token_end <= self.token_start:
            raise ValueError("the range is empty")
        return self


class Retention(Body):
    """How much a request's KV blocks are worth keeping."""

    token_range_retention_configs: Many[RetainedRange] = Field([], max_length=1024)
    decode_retention_priority: Priority = DEFAULT_RETENTION
    decode_duration_ms: Milliseconds | None = None

    @model_validator(mode="after")
    def _apart(self) -> Self:
        ranges = sorted(self.token_range_retention_configs, key=lambda r: r.token_start)
        for earlier, later in itertools.pairwise(ranges):
            if earlier.token_end is None or earlier.token_end > later.token_start:
                raise ValueError("token_range_retention_configs overlap")
        return self

    def at(self, position: int, prompt_length: int) -> tuple[int, float | None] | None:
        """The priority and duration of the block that starts here; None outside any range."""
        if position >= prompt_length:
            return self.decode_retention_priority, self.decode_duration_ms
        for held in self.token_range_retention_configs:
            if held.token_start <= position < (held.token_end or prompt_length):
                return held.priority, held.duration_ms
        return None
