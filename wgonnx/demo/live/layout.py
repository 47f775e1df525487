"""Where the panels lie, in points. The whole is scaled to fit the window, and centred in it."""

from __future__ import annotations

from typing import NamedTuple

WIDTH, HEIGHT = 1192, 584


class Panel(NamedTuple):
    """A rectangle that a fragment shader fills from one buffer."""

    shader: str
    source: str
    """The model's name for that buffer, or 'ink'."""
    left: int
    top: int
    width: int
    height: int
    caption: str = ""
    columns: int = 1
    """How many square pictures lie side by side."""
    side: int = 0
    """The elements along one edge of each."""
    midtone: float = 0
    """The activation that is drawn half way up the scale of colours."""


PAD = Panel("pad", "ink", 28, 56, 476, 476, "Draw a digit", side=476)
ANSWER = Panel("answer", "probabilities", 944, 56, 220, 144, "Probabilities")
BARS = Panel("bars", "probabilities", 944, 212, 220, 320)
MAPS = (
    Panel("maps", "features1", 532, 56, 384, 96, "Layer 1: 16 feature maps", 8, 28, 0.35),
    Panel("maps", "features2", 532, 182, 384, 192, "Layer 2: 32 feature maps", 8, 14, 1.0),
    Panel("maps", "features3", 532, 404, 384, 128, "Layer 3: 48 feature maps", 12, 7, 1.8),
)
WORDS = Panel("words", "ink", 0, 0, WIDTH, HEIGHT)
PANELS = (WORDS, PAD, *MAPS, ANSWER, BARS)
"""In the order of drawing."""


def zoom(width: float, height: float) -> float:
    """The size of a point in a window of this size."""
    return min(width / WIDTH, height / HEIGHT)


def on_pad(x: float, y: float, width: float, height: float) -> tuple[float, float]:
    """A place in a window of this size, in points from the corner of the pad."""
    point = zoom(width, height)
    return (
        (x - width / 2) / point + WIDTH / 2 - PAD.left,
        (y - height / 2) / point + HEIGHT / 2 - PAD.top,
    )
