"""From an audio file to mono samples, a piece at a time."""

from collections.abc import Iterator

import av
import numpy as np

from inferpool_worker.arrays import Floats
from inferpool_worker.media.container import check_seconds, opened, packet_times
from inferpool_worker.schema import invalid

MOST_SECONDS = 4 * 3600
_FORMATS = "WAV, MP3, M4A, FLAC, Ogg or WebM"


def samples_of(data: bytes, rate: int, param: str) -> Iterator[Floats]:
    with opened(data, param, _FORMATS) as container:
        if not container.streams.audio:
            raise invalid(param, "has no audio", "invalid_media")
        packet_times(container, container.streams.audio[0], MOST_SECONDS, param)
    count = 0
    with opened(data, param, _FORMATS) as container:
        for frame in _resampled(container.decode(audio=0), rate):
            count += frame.samples
            check_seconds(count / rate, MOST_SECONDS, param)
            yield frame.to_ndarray()[0] / np.float32(2**15)
    if not count:
        raise invalid(param, "has no audio", "invalid_media")


def _resampled(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[av.AudioFrame]:
    """Files that were joined may change their rate or channels part way."""
    resampler, kind = av.AudioResampler(), None
    for frame in frames:
        if kind != (kind := (frame.format.name, frame.layout.name, frame.rate)):
            yield from resampler.resample(None)
            resampler = av.AudioResampler("s16", "mono", rate, frame_size=rate)
        frame.pts = None
        yield from resampler.resample(frame)
    yield from resampler.resample(None)
