"""Turns a picture into the tensor that an input takes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.cli.pixels import Pixels, read_pixels
from wgonnx.cli.sizes import IMAGE_SIDE
from wgonnx.errors import InputError
from wgonnx.model import ValueInfo
from wgonnx.tensor import dtypes
from wgonnx.tensor.dtypes import DType
from wgonnx.text import shape_text

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CHANNELS = (1, 3)


def read_image(
    path: Path,
    info: ValueInfo,
    shape: Sequence[int | None],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> NDArray[Any]:
    """`shape` is the input's, as far as it is known."""
    *batch, first, second, third = shape if len(shape) > 2 else (1, *shape, None, None)[:3]
    channels_last = first not in _CHANNELS and third in _CHANNELS
    channels, height, width = (third, first, second) if channels_last else (first, second, third)
    channels = channels or 3
    if len(shape) < 2 or channels not in _CHANNELS or any(size not in (1, None) for size in batch):
        raise InputError(
            f"{info.name!r} has shape {shape_text(info.shape)}, which is not that of one picture "
            "with 1 or 3 channels"
        )
    size = width or IMAGE_SIDE, height or IMAGE_SIDE
    picture = read_pixels(path, channels, size)
    dtype = dtypes.FLOAT32 if info.dtype is None else info.dtype
    if dtypes.is_float(dtype):
        pixels = _normalised(picture.values / (picture.white or 1), mean, std).astype(dtype)
    else:
        pixels = _levels(picture, dtype)
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    return pixels[0] if len(shape) == 2 else pixels.reshape([1] * len(batch) + [*pixels.shape])


def _levels(pixels: Pixels, dtype: DType) -> NDArray[Any]:
    """The picture's own, or 0 to 255 for a type that is too narrow for them."""
    values, white = pixels
    if white is None:
        return values  # A session refuses whatever the type would change.
    if dtype.kind in "iu" and white > np.iinfo(dtype).max:
        values = values * (255 / white)
    return np.asarray(np.rint(values), np.int64)


def _normalised(
    pixels: NDArray[Any], mean: Sequence[float] | None, std: Sequence[float] | None
) -> NDArray[Any]:
    channels = pixels.shape[-1]
    mean = mean or (IMAGENET_MEAN if channels == 3 else [0])
    std = std or (IMAGENET_STD if channels == 3 else [1])
    if {len(mean), len(std)} - {1, channels} or 0 in std:
        raise InputError(
            f"--mean and --std take one number, or one for each of the {channels} channels, "
            "and --std cannot be 0"
        )
    return np.asarray((pixels - np.array(mean)) / np.array(std))
