"""The ink that the mouse leaves."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

IMAGE_SIDE = 28
PEN_RADIUS = 1.15
"""In the model's pixels: about the stroke of the digits that it was trained on."""


class Pad:
    """A square of ink, from 0 to 1, whose side is a multiple of the model's."""

    def __init__(self, side: int) -> None:
        self.ink = np.zeros((side, side), np.float32)
        self._fineness = side // IMAGE_SIDE
        self._centres = np.arange(side, dtype=np.float32) + 0.5

    def stroke(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        """Draw a line with round ends. It may leave the pad."""
        x, y = self._centres - start[0], self._centres[:, None] - start[1]
        dx, dy = end[0] - start[0], end[1] - start[1]
        along = np.clip((x * dx + y * dy) / (dx * dx + dy * dy or 1), 0, 1)
        distance = np.hypot(x - along * dx, y - along * dy)
        cover = np.clip(PEN_RADIUS * self._fineness + 0.5 - distance, 0, 1)
        np.maximum(self.ink, cover, out=self.ink)

    def clear(self) -> None:
        self.ink[:] = 0

    def image(self) -> NDArray[np.float32]:
        """The ink as the model takes it: a batch of one."""
        cells = self.ink.reshape(1, 1, IMAGE_SIDE, self._fineness, IMAGE_SIDE, self._fineness)
        return np.asarray(cells.mean(axis=(3, 5)))
