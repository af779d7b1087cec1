"""Faster or slower speech at the same pitch."""

from contextlib import suppress

import av
import numpy as np

from inferpool_worker.arrays import Floats

_SHORTEST_SECONDS = 0.1  # the filter would swallow less


def at_speed(samples: Floats, rate: int, speed: float) -> Floats:
    """A voice's own control rounds each sound up to whole frames, so 4 would give about 2."""
    if speed == 1 or len(samples) < _SHORTEST_SECONDS * rate:
        return samples
    steps = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2  # the filter's clean range
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_abuffer(sample_rate=rate, format="flt", layout="mono"),
        *(graph.add("atempo", str(step)) for step in steps),
        graph.add("abuffersink"),
    )
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.rate = rate
    graph.push(frame)
    graph.push(None)
    pieces = [samples[:0]]
    with suppress(av.EOFError):
        while isinstance(piece := graph.pull(), av.AudioFrame):
            pieces.append(np.asarray(piece.to_ndarray()[0], np.float32))
    return np.concatenate(pieces)
