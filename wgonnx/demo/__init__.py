"""A small convolutional network that reads handwritten digits, and ten digits to try it on.

The model takes `image`, float32 [batch, 1, 28, 28], a white digit (1) on black (0), and gives
`probabilities`, [batch, 10]. On the way it computes `features1` [batch, 16, 28, 28],
`features2` [batch, 32, 14, 14], `features3` [batch, 48, 7, 7], `embedding` and `logits`.

It was trained by tools/train_digits.py on 4,500 digits of MNIST, and the samples are ten others,
each typical of its kind.

MNIST is the work of Yann LeCun and Corinna Cortes, derived from NIST's data. It is under the
licence CC BY-SA 3.0 (https://creativecommons.org/licenses/by-sa/3.0/), and so is samples.npy.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = Path(__file__).with_name("digits.onnx")
CREDIT = "MNIST, by Yann LeCun and Corinna Cortes (CC BY-SA 3.0)"


def sample_digits() -> NDArray[np.float32]:
    """Return the digits 0 to 9, in that order, as a batch for the model."""
    pixels: NDArray[np.uint8] = np.load(Path(__file__).with_name("samples.npy"))
    return pixels[:, None].astype(np.float32) / np.float32(255)
