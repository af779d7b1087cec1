"""From a video file to a few frames, evenly spread."""

import bisect
import math
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from inferpool_worker.arrays import Array
from inferpool_worker.media.container import MOST_FRAME_PIXELS, opened, packet_times
from inferpool_worker.schema import invalid

MOST_SECONDS = 600
MOST_FRAMES = 36_000  # in the file
MOST_SAMPLED = 16  # and at most one for each second begun
_FORMATS = "MP4 or WebM"
_JITTER = 1e-4  # seconds


class Sampling(NamedTuple):
    start: float
    seconds: float
    times: list[float]


def sampling_of(data: bytes, param: str) -> Sampling:
    """The frame that shows in the middle of each equal part of the video. Nothing is decoded."""
    with opened(data, param, _FORMATS) as container:
        *starts, end = _frame_times(container, param)
    seconds = end - starts[0]
    count = min(max(math.ceil(seconds - _JITTER), 1), MOST_SAMPLED)
    middles = (starts[0] + seconds * (part + 0.5) / count + _JITTER for part in range(count))
    times = {starts[bisect.bisect(starts, middle) - 1] for middle in middles}
    return Sampling(starts[0], seconds, sorted(times))


def frames_of(data: bytes, times: list[float], side: int, param: str) -> list[Array]:
    """Upright, and `side` pixels square."""
    pictures = []
    with opened(data, param, _FORMATS) as container:
        container.streams.video[0].codec_context.options = {"max_pixels": str(MOST_FRAME_PIXELS)}
        frames = container.decode(video=0)
        for time in times:
            frame = next((f for f in frames if (f.time or 0) >= time - _JITTER), None)
            if frame is None:
                raise invalid(param, "is damaged: some frames cannot be read", "invalid_media")
            pictures.append(np.asarray(_picture(frame, side)))
    return pictures


def _frame_times(container: InputContainer, param: str) -> list[float]:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise invalid(param, "has no video that can be read", "invalid_media")
    stream = container.streams.video[0]
    # FFmpeg reports no size for frames that it has refused as too large.
    if not 0 < stream.width * stream.height <= MOST_FRAME_PIXELS:
        problem = f"its frames are damaged or above the limit of {MOST_FRAME_PIXELS:,} pixels"
        raise invalid(param, problem, "media_too_large")
    times = packet_times(container, stream, MOST_SECONDS, param)
    if len(times) == 1:
        raise invalid(param, "has no frames", "invalid_media")
    if len(times) - 1 > MOST_FRAMES:
        raise invalid(param, f"is above the limit of {MOST_FRAMES:,} frames", "media_too_large")
    return times


def _picture(frame: av.VideoFrame, side: int) -> Image.Image:
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.resize((side, side), Image.Resampling.LANCZOS).rotate(frame.rotation)
