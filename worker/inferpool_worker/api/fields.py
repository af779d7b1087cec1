"""Groups of request fields that several protocols share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from inferpool_worker.parsing.ending import LoopDetection
from inferpool_worker.sampling.fields import Retention, Sampling, TokenId
from inferpool_worker.schema import Body, Many, OrSingle, invalid

MOST_TEXTS = 2048

Word = Annotated[Many[TokenId], Field(min_length=1, max_length=256), OrSingle]
Stops = Annotated[
    Many[Annotated[str, Field(min_length=1, max_length=1024)]], Field(max_length=16), OrSingle
]
Texts = Annotated[
    str | Many[TokenId] | Many[str] | Many[Many[TokenId]], Field(union_mode="left_to_right")
]
Count = Annotated[int, Field(ge=1, le=128)]


def each_text(texts: Any, param: str) -> list[str | list[int]]:
    """The items of a `Texts`."""
    if isinstance(texts, str) or not texts or isinstance(texts[0], int):
        return [texts]
    if len(texts) > MOST_TEXTS:
        raise invalid(param, f"has more than {MOST_TEXTS} items")
    return list(texts)


class Labels(Body):
    """Accepted, and of no effect on the answer."""

    user: str | None = None
    metadata: dict[str, Any] | None = None
    request_id: str | None = None
    safety_identifier: str | None = None
    service_tier: str | None = None
    cache_control: dict[str, Any] | None = None
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    prompt_cache_retention: str | None = None
    store: Literal[False] = False


class Controls(Labels):
    """On every route that generates."""

    timeout: Annotated[float, Field(gt=0)] | None = None
    repetition_detection: LoopDetection | None = None
    kv_cache_retention_config: Retention | None = None


class Decoding(Sampling):
    """How many sequences there are, and how their tokens are chosen."""

    n: Count | None = None
    num_return_sequences: Count | None = None
    num_beams: Count | None = None
    beam_width: Count | None = None
    length_penalty: float | None = None
    early_stopping: bool | Literal[0, 1, 2, "never"] | None = None
    beam_search_diversity_rate: float = Field(0, ge=0)


class TextFields(Controls, Sampling):
    """On every route that takes and returns text."""

    model: str
    adapter: str | None = None
    stream: bool = False
    ignore_eos: bool = False
    stop_token_ids: Many[TokenId] = Field([], max_length=1024)
    bad_words: Many[Annotated[str, Field(min_length=1, max_length=256)] | Word] = Field(
        [], max_length=1024
    )
    src_lang: str | None = None
    tgt_lang: str | None = None

    def text_fields(self) -> dict[str, Any]:
        """Those of these fields that the request set, for a translation onto another protocol."""
        return {f: getattr(self, f) for f in self.model_fields_set & TextFields.model_fields.keys()}


class StreamOptions(Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_obfuscation: Literal[False] = False


class OpenAiFields(TextFields, Decoding):
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=0)] | None = None
    stop: Stops = []
    stream_options: StreamOptions = StreamOptions.model_construct()
