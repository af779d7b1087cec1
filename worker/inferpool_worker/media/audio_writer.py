"""From samples to an audio file that can be sent while it is being written."""

import struct

import av
import numpy as np

from inferpool_worker.arrays import Floats

RATE = 24_000  # what OpenAI's clients assume of raw samples
_UNKNOWN_SIZE = 2**32 - 1
# The container, the codec, and its bits per second.
_CODECS = {
    "pcm": ("s16le", "pcm_s16le", 0),
    "wav": ("s16le", "pcm_s16le", 0),
    "mp3": ("mp3", "libmp3lame", 96_000),
    "opus": ("ogg", "libopus", 48_000),
    "aac": ("adts", "aac", 64_000),
    "flac": ("flac", "flac", 0),
}


class _Pipe:
    """A file that cannot seek, so that FFmpeg never goes back to what has been sent."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: bytes) -> None:
        self.data += data


def _wav_header(size: int) -> bytes:
    layout = struct.pack("<IHHIIHH", 16, 1, 1, RATE, 2 * RATE, 2, 16)
    whole, data = (struct.pack("<I", min(n, _UNKNOWN_SIZE)) for n in (size + 36, size))
    return b"RIFF" + whole + b"WAVEfmt " + layout + b"data" + data


class AudioWriter:
    def __init__(self, kind: str, rate: int) -> None:
        """`rate` is that of the samples to come."""
        muxer, codec, bit_rate = _CODECS[kind]
        self._rate, self._pipe = rate, _Pipe()
        self._is_wav = self._owes_header = kind == "wav"
        options = {"flush_packets": "1"} | ({"page_duration": "100000"} if kind == "opus" else {})
        self._container = av.open(self._pipe, "w", muxer, container_options=options)
        stream = self._container.add_stream(codec, RATE, layout="mono", bit_rate=bit_rate)
        assert isinstance(stream, av.AudioStream)
        self._stream = stream

    def write(self, samples: Floats, *, last: bool) -> bytes:
        """The next bytes of the file."""
        pcm = (samples.clip(-1, 1) * (2**15 - 1)).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
        frame.rate = self._rate
        self._container.mux(self._stream.encode(frame))
        if last:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        data, self._pipe.data = bytes(self._pipe.data), bytearray()
        if self._owes_header:
            self._owes_header = False
            return _wav_header(len(data) if last else _UNKNOWN_SIZE) + data
        return data

    def with_size(self, whole: bytes) -> bytes:
        """All that was written, with a header that now knows how much that is."""
        samples = whole[len(_wav_header(0)) :]
        return _wav_header(len(samples)) + samples if self._is_wav else whole
