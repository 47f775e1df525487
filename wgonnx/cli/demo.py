"""`wgonnx demo`: reads ten handwritten digits with the model that ships in the package."""

from __future__ import annotations

import time
from argparse import Namespace

import numpy as np
from numpy.typing import NDArray
from rich.columns import Columns
from rich.console import Console
from rich.text import Text

import wgonnx
from wgonnx import demo
from wgonnx.tasks.files import import_extra

# Indexed by upper pixel + 2 * lower pixel, since a character is twice as tall as it is wide.
BLOCKS = " ▀▄█"
ASCII_BLOCKS = " '.#"
INK = 0.35


def run(args: Namespace) -> int:
    """Print the adapter, each digit with its prediction, and the time."""
    if args.live:
        return _live()
    images = demo.sample_digits()
    start = time.perf_counter()
    session = wgonnx.Session(demo.MODEL)
    session.run({"image": images})
    warm = time.perf_counter()
    probabilities = session.run({"image": images})["probabilities"]
    end = time.perf_counter()

    console = Console(highlight=False, markup=False)
    blocks = ASCII_BLOCKS if console.options.ascii_only else BLOCKS
    predictions = probabilities.argmax(axis=1)
    cards = [
        Text(f"{draw(image[0], blocks)}\n   {digit} ({odds[digit]:.1%})")
        for image, digit, odds in zip(images, predictions, probabilities, strict=True)
    ]
    console.print(f"Adapter: {session.adapter}", soft_wrap=True)
    console.print(Columns(cards))
    console.print(f"\nDigits: {demo.CREDIT}")
    console.print("Predictions:", *predictions)
    console.print(
        f"Time: {(end - warm) * 1e3:.1f} ms for {len(images)} digits, "
        f"after {warm - start:.2f} s to load and compile"
    )
    if predictions.tolist() != list(range(len(images))):
        raise wgonnx.DeviceError(
            f"The predictions should be 0 to 9: results on {session.adapter} cannot be trusted."
        )
    return 0


def _live() -> int:
    for module in ("glfw", "rendercanvas", "PIL"):
        import_extra(module, "live", "the live window")
    from wgonnx.demo.live import window

    window.show()
    return 0


def draw(image: NDArray[np.float32], blocks: str) -> str:
    """Draw a 28 x 28 image in 14 x 7 characters."""
    inked = image.reshape(14, 2, 14, 2).mean(axis=(1, 3)) > INK
    cells = inked[0::2] + 2 * inked[1::2]
    return "\n".join("".join(blocks[cell] for cell in row) for row in cells)
