"""How SmolVLM reads a picture: as a grid of square tiles, and once more as a whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from PIL import Image

from inferpool_worker.arrays import Array
from inferpool_worker.media.sight import PLACEHOLDER

_EDGE = "<fake_token_around_image>"


class Grid(NamedTuple):
    rows: int = 0
    columns: int = 0

    @property
    def tiles(self) -> int:
        return self.rows * self.columns + 1


def _scaled(size: tuple[int, int], longest: int, multiple: int) -> tuple[int, int]:
    """The shorter side is rounded up to the multiple."""
    width, height = size
    shorter = int(longest / (width / height) if width >= height else longest * (width / height))
    shorter = max(math.ceil(shorter / multiple), 1) * multiple
    return (longest, shorter) if width >= height else (shorter, longest)


@dataclass(frozen=True)
class Tiling:
    side: int  # of a tile, in pixels
    longest: int  # a picture's longer side is scaled to this
    splits: bool
    tile_tokens: int
    resample: int

    def _sizes(self, size: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
        """The model was trained on pictures scaled twice: to `longest`, then to whole tiles."""
        first = _scaled(size, self.longest, 2)
        return first, _scaled(first, math.ceil(self.longest / self.side) * self.side, self.side)

    def grid(self, size: tuple[int, int], *, detailed: bool) -> Grid:
        width, height = self._sizes(size)[1]
        split = detailed and self.splits and max(width, height) > self.side
        return Grid(height // self.side, width // self.side) if split else Grid()

    def tiles(self, picture: Image.Image, grid: Grid) -> list[Array]:
        side = self.side
        for size in self._sizes(picture.size) if grid.rows else ():
            picture = picture.resize(size, self.resample)
        pixels = np.asarray(picture)
        corners = [(r * side, c * side) for r in range(grid.rows) for c in range(grid.columns)]
        parts = [pixels[top : top + side, left : left + side] for top, left in corners]
        return [*parts, np.asarray(picture.resize((side, side), self.resample))]

    def image_text(self, grid: Grid) -> str:
        """What stands for a picture in the prompt."""
        tile, columns = PLACEHOLDER * self.tile_tokens, range(1, grid.columns + 1)
        lines = [
            "".join(f"{_EDGE}<row_{row}_col_{column}>{tile}" for column in columns) + "\n"
            for row in range(1, grid.rows + 1)
        ]
        return "".join(lines) + "\n" * bool(lines) + f"{_EDGE}<global-img>{tile}{_EDGE}"

    def video_text(self, seconds: float, times: Sequence[float]) -> str:
        """In the words that SmolVLM2 was trained on."""
        length, frame = timedelta(seconds=int(seconds)), self.image_text(Grid())
        series = f"series of {len(times)} frames from a {length} [H:MM:SS] video"
        frames = (f"\nFrame from {int(t) // 60:02}:{int(t) % 60:02}:{frame}" for t in times)
        return f"You are provided the following {series}.\n{''.join(frames)}\n\n"
