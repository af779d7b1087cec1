"""From an audio file to mono samples, a piece at a time."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from inferpool_worker.arrays import Floats
from inferpool_worker.media.container import check_seconds, opened, timeline_of
from inferpool_worker.schema import invalid

MOST_SECONDS = 4 * 3600
_FORMATS = "WAV, MP3, M4A, FLAC, Ogg or WebM"
_SPARE_PACKETS, _SPARE_SHARE = 4, 0.02  # that may be damaged


def samples_of(data: bytes, rate: int, param: str) -> Iterator[Floats]:
    with opened(data, param, _FORMATS) as container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise invalid(param, "has no audio", "invalid_media")
        timeline_of(container, container.streams.audio[0], MOST_SECONDS, param)
    count = 0
    with opened(data, param, _FORMATS) as container:
        for frame in _resampled(_frames(container), rate):
            count += frame.samples
            check_seconds(count / rate, MOST_SECONDS, param)
            yield frame.to_ndarray()[0] / np.float32(2**15)
    if not count:
        raise invalid(param, "has no audio", "invalid_media")


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Like a player, this skips the odd packet that is not audio, such as a tag between MP3s."""
    damaged = 0
    for number, packet in enumerate(container.demux(container.streams.audio[0])):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if (damaged := damaged + 1) > _SPARE_PACKETS + number * _SPARE_SHARE:
                raise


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
