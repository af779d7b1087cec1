"""What a transcription is asked for, and what it finds."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Hearing:
    """How a recording is to be transcribed."""

    task: str = "transcribe"
    language: str | None = None
    prompt: str = ""
    temperature: float = 0
    tenant: str = ""


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


@dataclass
class Heard:
    """A recording, or a stretch of it that ends at `seconds`."""

    seconds: float = 0
    language: str | None = None
    segments: list[Segment] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    def extend(self, later: "Heard") -> None:
        self.seconds, self.language = later.seconds, self.language or later.language
        self.segments += later.segments
