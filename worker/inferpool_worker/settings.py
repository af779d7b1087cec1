"""The worker's flags, checked and typed. `inferpool worker --help` explains each."""

from pathlib import Path, PurePath
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, field_validator

from inferpool.errors import StartupError
from inferpool.pool import Defaults, SourceText

Device = Literal["cpu", "cuda"]
Precision = Literal["int8", "fp16", "bf16", "fp32"]


class Settings(BaseModel, frozen=True, extra="forbid"):
    model: SourceText
    name: list[str] = []
    host: str
    port: int
    keys: Path | None = None
    revision: str | None = None
    device: Device
    precision: Precision | Literal["auto"]
    capability: list[str] = []
    adapter: dict[str, SourceText] = {}
    defaults: Defaults
    speech_to_text: SourceText | None = None
    text_to_speech: SourceText | None = None
    allowed_media_host: list[str] = []
    max_concurrency: int | None = None
    max_queue: int
    max_context: int | None = None
    kv_cache_mib: int | None = None
    threads: int | None = None
    max_beams: int
    max_sessions: int
    max_tensor_mib: int
    request_timeout: float | None = None
    fim_markers: tuple[str, str, str] | None = None
    fim_suffix_first: bool
    detect_loops: bool
    damp_tool_loops: bool
    speculate: bool
    shared_draft_mib: int
    drain_seconds: float
    otlp_endpoint: str | None = None

    @field_validator("adapter", mode="before")
    @classmethod
    def _named_sources(cls, entries: list[str]) -> dict[str, str]:
        if not all("=" in entry for entry in entries):
            raise ValueError("write NAME=SOURCE")
        return dict(entry.split("=", 1) for entry in entries)

    @field_validator("defaults", mode="before")
    @classmethod
    def _from_json(cls, text: str) -> Defaults:
        return Defaults.model_validate_json(text)

    @field_validator("fim_markers", mode="before")
    @classmethod
    def _from_commas(cls, text: str) -> list[str]:
        return text.split(",")

    @property
    def names(self) -> list[str]:
        if self.model.startswith("hf://"):
            return self.name or [self.model.removeprefix("hf://").partition("@")[0]]
        return self.name or [PurePath(self.model).name or self.model]


def from_flags(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        flag, *path = map(str, problem["loc"])
        where = " ".join([f"--{flag.replace('_', '-')}", ".".join(path)]).strip()
        raise StartupError(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from error
