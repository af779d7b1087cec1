"""Opens an audio or video file that a stranger sent."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Stream

from inferpool_worker.schema import invalid

# Playlists and the like could name other files or URLs, so only plain containers are read.
_OPTIONS = {
    "format_whitelist": "wav,mp3,aac,flac,ogg,mov,matroska",
    "protocol_whitelist": "none",
    "max_streams": "32",
}
# Before version 19, PyAV refuses tags that are not UTF-8 unless told otherwise.
_ODD_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
MOST_FRAME_PIXELS = 4096 * 2304


@contextmanager
def opened(data: bytes, param: str, formats: str) -> Iterator[InputContainer]:
    """Whatever FFmpeg cannot read within the block is the caller's fault."""
    if not data:
        raise invalid(param, "is empty", "invalid_media")
    options = _OPTIONS | {"max_pixels": str(MOST_FRAME_PIXELS)}
    try:
        with av.open(io.BytesIO(data), "r", options=options, **_ODD_TAGS) as container:
            yield container
    except (av.FFmpegError, ValueError):
        raise invalid(param, f"is damaged, or is not {formats}", "invalid_media") from None


def check_seconds(seconds: float, most: int, param: str) -> None:
    if seconds > most:
        raise invalid(param, f"is longer than the limit of {most} seconds", "media_too_large")


class Timeline(NamedTuple):
    starts: list[float]  # of the packets, in order
    key_frames: list[float]  # where decoding can begin
    end: float


def timeline_of(container: InputContainer, stream: Stream, most: int, param: str) -> Timeline:
    """From the packets, none of which is decoded. A header may lie, or give no duration."""
    starts, keys, end = list[float](), list[float](), 0.0
    for packet in container.demux(stream):
        if packet.pts is not None and packet.time_base and not packet.is_discard:
            starts.append(float(packet.pts * packet.time_base))
            keys += starts[-1:] * packet.is_keyframe
            end = max(end, starts[-1] + float((packet.duration or 0) * packet.time_base))
            check_seconds(end - starts[0], most, param)
    return Timeline(sorted(starts), keys, end)
