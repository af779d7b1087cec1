"""From a video file to a few frames, evenly spread."""

import bisect
import itertools
import math
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from inferpool_worker.arrays import Array
from inferpool_worker.media.container import MOST_FRAME_PIXELS, Timeline, opened, timeline_of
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
    key_frames: list[float]


def sampling_of(data: bytes, param: str) -> Sampling:
    """The frame that shows in the middle of each equal part of the video. Nothing is decoded."""
    with opened(data, param, _FORMATS) as container:
        starts, key_frames, end = _timeline(container, param)
    seconds = end - starts[0]
    count = min(max(math.ceil(seconds - _JITTER), 1), MOST_SAMPLED)
    middles = (starts[0] + seconds * (part + 0.5) / count + _JITTER for part in range(count))
    times = {starts[bisect.bisect(starts, middle) - 1] for middle in middles}
    return Sampling(starts[0], seconds, sorted(times), key_frames)


def frames_of(data: bytes, sampling: Sampling, side: int, param: str) -> list[Array]:
    """Upright, and `side` pixels square."""
    pictures = []
    with opened(data, param, _FORMATS) as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {"max_pixels": str(MOST_FRAME_PIXELS)}
        frames = container.decode(stream)
        for reached, time in itertools.pairwise([sampling.start, *sampling.times]):
            if stream.time_base and any(reached < key <= time for key in sampling.key_frames):
                container.seek(round(time / stream.time_base), stream=stream)
                frames = container.decode(stream)
            frame = next((f for f in frames if (f.time or 0) >= time - _JITTER), None)
            if frame is None:
                raise invalid(param, "is damaged: some frames cannot be read", "invalid_media")
            pictures.append(np.asarray(_picture(frame, side)))
    return pictures


def _timeline(container: InputContainer, param: str) -> Timeline:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise invalid(param, "has no video that can be read", "invalid_media")
    stream = container.streams.video[0]
    # FFmpeg reports no size for frames that it has refused as too large.
    if not 0 < stream.width * stream.height <= MOST_FRAME_PIXELS:
        problem = f"its frames are damaged or above the limit of {MOST_FRAME_PIXELS:,} pixels"
        raise invalid(param, problem, "media_too_large")
    timeline = timeline_of(container, stream, MOST_SECONDS, param)
    if not timeline.starts:
        raise invalid(param, "has no frames", "invalid_media")
    if len(timeline.starts) > MOST_FRAMES:
        raise invalid(param, f"is above the limit of {MOST_FRAMES:,} frames", "media_too_large")
    return timeline


def _picture(frame: av.VideoFrame, side: int) -> Image.Image:
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.resize((side, side), Image.Resampling.LANCZOS).rotate(frame.rotation)
