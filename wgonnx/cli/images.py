"""Turns a picture into the tensor that an input takes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.cli.files import import_extra
from wgonnx.cli.sizes import IMAGE_SIDE
from wgonnx.errors import InputError
from wgonnx.model import ValueInfo
from wgonnx.tensor import dtypes
from wgonnx.text import shape_text

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MODES = {1: "L", 3: "RGB"}


def read_image(
    path: Path,
    info: ValueInfo,
    shape: Sequence[int | None],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> NDArray[Any]:
    """`shape` is the input's, as far as it is known. An integer input gets pixels of 0 to 255."""
    *batch, first, second, third = shape if len(shape) > 2 else (1, *shape, None, None)[:3]
    channels_last = first not in _MODES and third in _MODES
    channels, height, width = (third, first, second) if channels_last else (first, second, third)
    channels = channels or 3
    if len(shape) < 2 or channels not in _MODES or any(size not in (1, None) for size in batch):
        raise InputError(
            f"{info.name!r} has shape {shape_text(info.shape)}, which is not that of one picture "
            "with 1 or 3 channels"
        )
    size = width or IMAGE_SIDE, height or IMAGE_SIDE
    pixels = _pixels(path, _MODES[channels], size).reshape(size[1], size[0], channels)
    dtype = dtypes.FLOAT32 if info.dtype is None else info.dtype
    if dtypes.is_float(dtype):
        pixels = _normalised(pixels, mean, std).astype(dtype)
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    return pixels[0] if len(shape) == 2 else pixels.reshape([1] * len(batch) + [*pixels.shape])


def _pixels(path: Path, mode: str, size: tuple[int, int]) -> NDArray[Any]:
    """Upright, on white where it is transparent, and cropped about its middle to fill `size`."""
    images = import_extra("PIL.Image", "image", "reading a picture")
    operations = import_extra("PIL.ImageOps", "image", "reading a picture")
    with path.open("rb") as file:
        try:
            image = operations.exif_transpose(images.open(file))
            if image.mode.startswith("I;16"):  # Pillow would clip it at 255.
                image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA")
        except images.UnidentifiedImageError:
            raise InputError(f"{path} is not a picture in a format that Pillow reads") from None
        except (OSError, ValueError, SyntaxError, images.DecompressionBombError) as error:
            raise InputError(f"{path} cannot be read as a picture: {error}") from None
    image = images.alpha_composite(images.new("RGBA", image.size, "white"), image).convert(mode)
    return np.asarray(operations.fit(image, size, images.Resampling.BILINEAR))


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
    return np.asarray((pixels / 255 - np.array(mean)) / np.array(std))
