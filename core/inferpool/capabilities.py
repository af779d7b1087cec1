"""What a worker can do, and the document in which it says so."""

import msgspec

CHAT = "chat"
STREAMING = "streaming"
IMAGE_INPUT = "image_input"
AUDIO_INPUT = "audio_input"
VIDEO_INPUT = "video_input"
AUDIO_OUTPUT = "audio_output"
SPEECH = "speech"
EMBEDDING = "embedding"
RERANK = "rerank"

BUILT_IN = frozenset(
    {CHAT, STREAMING, IMAGE_INPUT, AUDIO_INPUT, VIDEO_INPUT, AUDIO_OUTPUT, SPEECH}
    | {EMBEDDING, RERANK}
)


class OfferedModel(msgspec.Struct, frozen=True):
    id: str
    capabilities: tuple[str, ...]


class Load(msgspec.Struct, frozen=True):
    running: int = 0
    queued: int = 0
    # Since the last request ended, or since the worker became ready. 0 while it has work.
    idle_seconds: float = 0.0


class Offer(msgspec.Struct, frozen=True, omit_defaults=True):
    """The answer to `GET /v1/capabilities`."""

    models: tuple[OfferedModel, ...]
    max_concurrency: int | None = None
    resumable: bool = False
    # Random for each process. Ids from `POST /v1/sessions` read `sess-<worker_id>-<secret>`.
    worker_id: str | None = None
    # Where the weights came from, and their commit when that is a model hub.
    source: str | None = None
    revision: str | None = None
    load: Load | None = None
