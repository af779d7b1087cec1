"""A vision encoder, on a thread of its own, with a cache of what it has seen."""

import asyncio
import hashlib
import secrets
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import onnxruntime as ort

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.encoders.batcher import Batcher
from inferpool_worker.media.images import picture_of, size_of
from inferpool_worker.media.sight import Sight
from inferpool_worker.media.tiling import Tiling
from inferpool_worker.media.video import frames_of, sampling_of

_CACHE_BYTES = 256 * 2**20
_DECODED_AT_ONCE = 4  # bounds the memory that pixels take

Kind = Literal["image", "coarse image", "video"]


class Eyes:
    def __init__(
        self,
        session: ort.InferenceSession,
        tiling: Tiling,
        normalise: Callable[[Array], Floats],
        patches: int,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._session, self._tiling, self._normalise = session, tiling, normalise
        self._batcher = Batcher(self._run, lambda _: patches, loop)
        self._decoding = asyncio.Semaphore(_DECODED_AT_ONCE)
        self._seen: OrderedDict[bytes, Floats] = OrderedDict()
        self._seen_bytes = 0
        self._secret = secrets.token_bytes(16)  # so that nobody can craft colliding cache keys
        self._run([np.zeros((tiling.side, tiling.side, 3), np.uint8)])

    def glance(self, data: bytes, kind: Kind, tenant: str, param: str) -> Sight:
        """Checks the limits."""
        tiling = self._tiling
        digest = hashlib.sha256(self._secret + repr((kind, tenant)).encode() + data).digest()
        if kind == "video":
            plan = sampling_of(data, param)
            text = tiling.video_text(plan.seconds, [time - plan.start for time in plan.times])
            frames = partial(frames_of, data, plan, tiling.side, param)
            return Sight(digest, True, text, frames)
        grid = tiling.grid(size_of(data, param), detailed=kind == "image")
        text = tiling.image_text(grid)
        return Sight(digest, False, text, lambda: tiling.tiles(picture_of(data, param), grid))

    async def features(self, sight: Sight) -> Floats:
        if not callable(sight.content):
            return sight.content
        if sight.digest not in self._seen:
            async with self._decoding:
                if sight.digest not in self._seen:
                    tiles = await asyncio.to_thread(sight.content)
                    self._remember(sight.digest, np.concatenate(await self._batcher.run(tiles)))
        self._seen.move_to_end(sight.digest)
        sight.content = self._seen[sight.digest]
        return sight.content

    def _remember(self, digest: bytes, features: Floats) -> None:
        if self._seen.setdefault(digest, features) is features:
            self._seen_bytes += features.nbytes
            while self._seen_bytes > _CACHE_BYTES and len(self._seen) > 1:
                self._seen_bytes -= self._seen.popitem(last=False)[1].nbytes

    def _run(self, tiles: list[Array]) -> list[Floats]:
        (features,) = self._session.run(None, {"pixels": self._normalise(np.stack(tiles))})
        return np.split(features, len(tiles))
