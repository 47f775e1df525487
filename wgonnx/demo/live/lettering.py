"""The window's words, and the numerals from which the shader spells numbers, in one picture."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from wgonnx.demo.live import layout

SHARPNESS = 2
"""Texels to a point, which suits dense screens too."""
GLYPHS = "0123456789%"
SMALL, LARGE = 16, 128
"""The sizes of the two rows of glyphs below the words. Each glyph has a square of that size."""
WIDTH, HEIGHT = max(layout.WIDTH, len(GLYPHS) * LARGE), layout.HEIGHT + SMALL + LARGE
CAPTION_SIZE, NOTE_SIZE = 15, 13
BRIGHT, DIM = 255, 150
HINT = "Right-click or Space clears the pad. Esc quits."


def sheet(adapter: str) -> NDArray[np.uint8]:
    """How much of each texel is covered."""
    image = Image.new("L", (WIDTH * SHARPNESS, HEIGHT * SHARPNESS))
    pen = ImageDraw.Draw(image)

    def write(words: str, x: float, y: float, size: int, anchor: str, tone: int = BRIGHT) -> None:
        font = ImageFont.load_default(size * SHARPNESS)
        pen.text((x * SHARPNESS, y * SHARPNESS), words, tone, font, anchor)

    for panel in layout.PANELS:
        write(panel.caption, panel.left + 2, panel.top - 9, CAPTION_SIZE, "ls")
    foot = (layout.PAD.top + layout.PAD.height + layout.HEIGHT) / 2
    write(HINT, layout.PAD.left + 2, foot, NOTE_SIZE, "lm", DIM)
    write(adapter, layout.BARS.left + layout.BARS.width, foot, NOTE_SIZE, "rm", DIM)
    for size, top in ((SMALL, layout.HEIGHT), (LARGE, layout.HEIGHT + SMALL)):
        for number, glyph in enumerate(GLYPHS):
            write(glyph, (number + 0.5) * size, top + size / 2, size, "mm")
    return np.array(image)
