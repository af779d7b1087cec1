"""The parts of a message that are not text, in the spellings that clients use."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from inferpool.capabilities import AUDIO_INPUT, IMAGE_INPUT, VIDEO_INPUT
from inferpool_worker.schema import Body, Many, OrSingle

MOST_PARTS = 64  # in one request

Urls = Annotated[Many[str], Field(max_length=MOST_PARTS), OrSingle]
_NEEDS = {"image": IMAGE_INPUT, "audio": AUDIO_INPUT, "video": VIDEO_INPUT}
_BESIDE_THE_MEDIA = {"type", "detail", "cache_control", "prompt_cache_breakpoint"}
Detail = Literal["auto", "low", "high", "original"]


class Place(Body):
    url: str = ""
    data: str = ""  # in base64
    format: str | None = None  # the content decides
    detail: Detail = "auto"


class MediaPart(Body):
    type: Literal[
        "image", "image_url", "input_image",
        "audio", "audio_url", "input_audio",
        "video", "video_url", "input_video",
    ]  # fmt: skip
    image: str | Place | None = None
    image_url: str | Place | None = None
    audio: str | Place | None = None
    audio_url: str | Place | None = None
    input_audio: str | Place | None = None
    video: str | Place | None = None
    video_url: str | Place | None = None
    input_video: str | Place | None = None
    url: str | None = None
    detail: Detail = "auto"
    cache_control: dict[str, Any] | None = None
    prompt_cache_breakpoint: dict[str, Any] | None = None

    @property
    def kind(self) -> str:
        return self.type.removeprefix("input_").removesuffix("_url")

    @property
    def capability(self) -> str:
        return _NEEDS[self.kind]

    @property
    def _holders(self) -> list[str]:
        return sorted(self.model_fields_set - _BESIDE_THE_MEDIA)

    @property
    def place(self) -> Place:
        given = getattr(self, self._holders[0])
        return given if isinstance(given, Place) else Place(url=given, detail=self.detail)

    @model_validator(mode="after")
    def _holds_one_thing(self) -> "MediaPart":
        if len(self._holders) != 1 or not (self.kind in self._holders[0] or self.url):
            raise ValueError(f"needs exactly one {self.kind}, as in {self.kind}_url")
        return self


class Attachments(Body):
    """Media beside the messages. It goes before the text of the last user message."""

    image: Urls = []
    images: Urls = []
    video: Urls = []
    videos: Urls = []
    audios: Urls = []
    audio_inputs: Urls = []

    def attached(self) -> list[tuple[MediaPart, str]]:
        """As parts, each with the field that it came from."""
        return [
            (MediaPart.model_validate({"type": kind, kind: url}), f"{name}.{index}")
            for kind in _NEEDS
            for name in Attachments.model_fields
            if name.startswith(kind)
            for index, url in enumerate(getattr(self, name))
        ]


class NamedVoice(Body):
    id: str


class Spoken(Body):
    voice: str | NamedVoice = "default"

    @property
    def voice_name(self) -> str:
        return self.voice if isinstance(self.voice, str) else self.voice.id
