"""The inputs through which a vision model's decoder takes pictures."""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Array
from inferpool_worker.engine.runner import Row
from inferpool_worker.media.attached import Pictures


class PictureFeeds:
    def __init__(self, session: ort.InferenceSession) -> None:
        shapes = {value.name: value.shape for value in session.get_inputs()}
        self._width: int = shapes["features"][1] if "features" in shapes else 0

    def of(self, rows: Sequence[Row]) -> dict[str, Array]:
        """Nothing, for a graph that takes no pictures."""
        if not self._width:
            return {}
        places, features = [np.empty(0, np.int64)], [np.empty((0, self._width), np.float32)]
        start = 0
        for row in rows:
            if isinstance(row.media, Pictures):
                within, vectors = row.media.features(row.past, len(row.tokens))
                places.append(within.astype(np.int64) + start)
                features.append(vectors)
            start += len(row.tokens)
        return {"replaced": np.concatenate(places)[:, None], "features": np.concatenate(features)}
