"""The InferencePool resource. The CRD is generated from these models, docstrings included."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from inferpool.names import DEFAULT_DRAIN_SECONDS, DEFAULT_HOLD_SECONDS, DEFAULT_WEIGHT
from inferpool.pool_rules import SPEC_RULES
from inferpool.sources import SOURCE_PATTERN, parse_source


def _checked_source(text: str) -> str:
    parse_source(text)
    return text


SourceText = Annotated[
    str,
    AfterValidator(_checked_source),
    Field(max_length=1024, json_schema_extra={"pattern": SOURCE_PATTERN}),
]
ServedName = Annotated[str, Field(max_length=253, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/@+-]*$")]
CapabilityWord = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([a-z0-9_-]*[a-z0-9])?$")]
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]
HostName = Annotated[str, Field(max_length=253, pattern=r"^[^\s/-][^\s/]*$")]
Route = Annotated[str, Field(max_length=253, pattern=r"^/[^\s?#]*$")]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
QUANTITY_PATTERN = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
Quantity = int | float | Annotated[str, Field(pattern=QUANTITY_PATTERN)]
DAY_SECONDS = 24 * 3600


class Schema(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True
    )


class Autoscaling(Schema):
    min_replicas: Count = 0
    """The fewest workers. With 0, an idle pool sleeps until a request wakes it."""
    max_replicas: Count = Field(8, ge=1)
    """The most workers."""
    target_concurrency: int = Field(16, ge=1)
    """Running and queued requests that each worker should carry."""
    idle_seconds: int = Field(300, ge=1)
    """How long demand must stay low before workers are removed."""


class Adapter(Schema):
    name: ServedName
    """The model name under which callers reach this adapter."""
    source: SourceText
    """A LoRA adapter in PEFT format, written like `model`."""


class SamplingDefaults(Schema):
    temperature: float | None = Field(None, ge=0, le=2)
    """Default `temperature`."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Default `top_p`."""
    top_k: int | None = Field(None, ge=-1)
    """Default `top_k`."""
    min_p: float | None = Field(None, ge=0, le=1)
    """Default `min_p`."""
    repetition_penalty: float | None = Field(None, gt=0)
    """Default `repetition_penalty`."""
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    """Default `presence_penalty`."""
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    """Default `frequency_penalty`."""
    max_tokens: int | None = Field(None, ge=1)
    """Default `max_tokens`. It shrinks to fit the context."""


class Defaults(Schema):
    sampling: SamplingDefaults | None = None
    """Values for the sampling fields that a request leaves out."""
    adapter: ServedName | None = None
    """The adapter for requests that name none. Default: the base model."""
    source_language: str | None = Field(None, max_length=63)
    """Default `src_lang` of a translation model."""
    target_language: str | None = Field(None, max_length=63)
    """Default `tgt_lang` of a translation model."""
    reasoning_parser: Literal["think", "harmony", "none"] | None = None
    """How reasoning is told from the answer. Default: found from the model."""


class TokenSecret(Schema):
    name: ObjectName
    """A Secret in the pool's namespace."""
    key: str = Field("token", max_length=253, pattern=r"^[A-Za-z0-9_.-]+$")
    """The key under which the Secret holds the token."""


class Resources(Schema):
    requests: dict[str, Quantity] = {}
    """What the scheduler sets aside, such as `memory: 4Gi`."""
    limits: dict[str, Quantity] = {}
    """What a worker may not exceed."""


class PoolSpec(Schema):
    model: SourceText
    """The model: hf://owner/repo[/folder][@revision], pvc://claim/path, or a folder's path."""
    token_secret: TokenSecret | None = None
    """Where the Hugging Face token for a gated or private model is kept."""
    served_names: list[ServedName] | None = Field(None, min_length=1, max_length=64)
    """The names that callers send as `model`. Default: the pool's name. Pools may share one."""
    engine: Literal["onnx", "vllm", "sglang", "custom"] = "onnx"
    """The server that runs the model. `custom` is any OpenAI-compatible image."""
    capabilities: list[CapabilityWord] | None = Field(None, min_length=1, max_length=64)
    """What the pool offers, words of your own included. Default: what the worker finds."""
    gpus: Count = 0
    """GPUs for each worker. With 0, the model runs on the CPU."""
    replicas: Count = 1
    """The number of workers. `kubectl scale` and an HPA set it. Unused with `autoscaling`."""
    autoscaling: Autoscaling | None = None
    """Lets the operator set the number of workers from the load."""
    allow_downtime: bool = False
    """Lets a rollout stop the last ready worker when there is no room to start a new one first."""
    hold_seconds: int = Field(DEFAULT_HOLD_SECONDS, ge=0)
    """How long a request waits in the router for a worker."""
    weight: int = Field(DEFAULT_WEIGHT, ge=0)
    """The pool's share of traffic among equal pools with the same served name. 0 takes none."""
    adapters: list[Adapter] = Field([], max_length=64)
    """LoRA adapters, each served under its own name."""
    speech_to_text: SourceText | None = None
    """A transcription model that lets a chat model hear."""
    text_to_speech: SourceText | None = None
    """A voice that lets a chat model speak."""
    defaults: Defaults | None = None
    """What applies to requests that do not say."""
    image: str | None = Field(None, max_length=1024, pattern=r"^\S+$")
    """The worker's image. Default: the one that the chart names, which an upgrade may change."""
    health_path: Route = "/health"
    """Where a vllm, sglang or custom engine answers 200 once it can serve."""
    max_concurrency: int | None = Field(None, ge=1)
    """Requests that one worker runs at once."""
    drain_seconds: int = Field(DEFAULT_DRAIN_SECONDS, ge=0, le=DAY_SECONDS)
    """How long a stopping worker lets its requests finish."""
    allowed_media_hosts: list[HostName] = Field([], max_length=64)
    """Hosts from which workers may fetch media that a request names by URL."""
    extra_routes: list[Route] = Field([], max_length=64)
    """Further paths that the router passes on to this pool."""
    resources: Resources = Resources()
    """Requests and limits of the worker's container. GPUs come from `gpus`."""
    args: list[str] = []
    """Further arguments for the engine."""
    pod_template: dict[str, Any] = {}
    """Merged over the generated pod template. The model runs in the container named `worker`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for rule in SPEC_RULES:
            if not rule.holds(self):
                raise ValueError(rule.message)
        return self


class Metadata(BaseModel):
    name: str = Field(max_length=63, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")
    namespace: str | None = None
    uid: str | None = None
    generation: int | None = None


class InferencePool(Schema):
    """A model, and the workers that serve it."""

    api_version: Literal["inferpool.dev/v1alpha1"]
    kind: Literal["InferencePool"]
    metadata: Metadata
    spec: PoolSpec
    status: dict[str, Any] | None = None

    @property
    def served_names(self) -> list[str]:
        return self.spec.served_names or [self.metadata.name]
