"""Whisper's input: a log-mel spectrogram of 30 seconds."""

from functools import cache

import numpy as np

from inferpool_worker.arrays import Floats

RATE = 16_000
_FRAME, _HOP = 400, 160
_HANN = np.hanning(_FRAME + 1)[:-1].astype(np.float32)


@cache
def _filters(count: int) -> Floats:
    """Triangles of equal area on Slaney's mel scale, which is linear below 1 kHz (mel 15)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, count + 2)[:, None]
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(_FRAME, 1 / RATE)
    heights = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
    filters: Floats = (heights * 2 / (high - low)).astype(np.float32)
    return filters


def spectrogram_of(samples: Floats, bins: int, frames: int) -> Floats:
    """[bins, frames], as if silence followed the samples."""
    whole = np.pad(np.pad(samples, (0, frames * _HOP - len(samples))), _FRAME // 2, "reflect")
    sounding = min(len(samples) // _HOP + 3, frames)
    windows = np.lib.stride_tricks.sliding_window_view(whole, _FRAME)[::_HOP][:sounding]
    power = np.abs(np.fft.rfft(windows * _HANN)) ** 2
    logs = np.full((bins, frames), -10, np.float32)
    for row, weights in zip(logs, _filters(bins), strict=True):
        # Each filter is narrow, and a matrix product would start BLAS's threads beside the model's.
        covered = weights.nonzero()[0]
        row[:sounding] = np.log10((power[:, covered] * weights[covered]).sum(axis=1).clip(1e-10))
    scaled: Floats = (np.maximum(logs, logs.max() - 8) + 4) / 4
    return scaled
