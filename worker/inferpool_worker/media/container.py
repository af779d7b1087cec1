"""Opens an audio or video file that a stranger sent."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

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
MOST_FRAME_PIXELS = 4096 * 2304


@contextmanager
def opened(data: bytes, param: str, formats: str) -> Iterator[InputContainer]:
    """Whatever FFmpeg cannot read within the block is the caller's fault."""
    if not data:
        raise invalid(param, "is empty", "invalid_media")
    options = _OPTIONS | {"max_pixels": str(MOST_FRAME_PIXELS)}
    try:
        with av.open(io.BytesIO(data), "r", options=options, metadata_errors="ignore") as container:
            yield container
    except (av.FFmpegError, ValueError):
        raise invalid(param, f"is damaged, or is not {formats}", "invalid_media") from None


def check_seconds(seconds: float, most: int, param: str) -> None:
    if seconds > most:
        raise invalid(param, f"is longer than the limit of {most} seconds", "media_too_large")


def packet_times(container: InputContainer, stream: Stream, most: int, param: str) -> list[float]:
    """When each packet starts, in order, and when the last one ends. Nothing is decoded.

    Headers are no guide: a browser's recording has no duration, and others may lie.
    """
    starts, end = [], 0.0
    for packet in container.demux(stream):
        if packet.pts is not None and packet.time_base and not packet.is_discard:
            starts.append(float(packet.pts * packet.time_base))
            end = max(end, starts[-1] + float((packet.duration or 0) * packet.time_base))
            check_seconds(end - starts[0], most, param)
    return [*sorted(starts), end]
