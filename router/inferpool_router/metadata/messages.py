"""What a list of messages needs, and the key of the conversation that it belongs to."""

from zlib import crc32

import msgspec
from msgspec import Raw

from inferpool.capabilities import AUDIO_INPUT, IMAGE_INPUT, VIDEO_INPUT
from inferpool_router.metadata.json_arrays import ARRAY, STRING, ObjectsIn
from inferpool_router.metadata.json_values import ABSENT, string

_PART_NEEDS: dict[str | None, str] = {
    **dict.fromkeys(("image", "image_url", "input_image"), IMAGE_INPUT),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), AUDIO_INPUT),
    **dict.fromkeys(("video", "video_url", "input_video"), VIDEO_INPUT),
}
_USER = Raw(b'"user"')
# Each level is read again, so a limit keeps the time linear. Anthropic's API allows one.
_MAX_TOOL_RESULT_DEPTH = 16


class _Message(msgspec.Struct, gc=False):
    role: Raw = ABSENT
    content: Raw = ABSENT


class _Part(msgspec.Struct, gc=False):
    type: Raw = ABSENT
    content: Raw = ABSENT
    text: Raw = ABSENT
    image_url: Raw = ABSENT
    source: Raw = ABSENT


_messages = ObjectsIn(_Message)
_parts = ObjectsIn(_Part)


def read_messages(messages: Raw, found: set[str]) -> tuple[int | None, bool]:
    """Add what the parts need to `found`. Returns the key, and whether this is a later turn.

    The key is a checksum of the contents up to the first user message. Every turn repeats
    those, and they differ between conversations that share a system prompt.
    """
    key = None
    opened = later_turn = False
    for message in _messages(messages):
        content = message.content
        has_parts = content and memoryview(content)[0] == ARRAY
        if opened:
            later_turn = True
            if has_parts:
                _read_parts(content, found)
        else:
            key = _read_parts(content, found, key or 0) if has_parts else crc32(content, key or 0)
            opened = message.role == _USER
    if key is None and memoryview(messages)[0] == STRING:
        key = crc32(messages)  # /v1/responses takes one user message as a bare string
    return key, later_turn


def _read_parts(content: Raw, found: set[str], key: int = 0, depth: int = 0) -> int:
    """Only what the model reads goes into the key: clients move `cache_control` every turn."""
    if depth > _MAX_TOOL_RESULT_DEPTH:
        raise RecursionError
    for part in _parts(content):
        kind = string(part.type) if part.type else None
        if kind in _PART_NEEDS:
            found.add(_PART_NEEDS[kind])
        elif kind == "tool_result":
            _read_parts(part.content, found, depth=depth + 1)
        key = crc32(part.text or part.image_url or part.source, key)
    return key
