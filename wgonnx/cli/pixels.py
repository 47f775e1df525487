"""Reads a picture at its own depth."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError
from wgonnx.tasks.files import import_extra

_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
"""Tags of TIFF."""
_SIGNED, _WHITE_IS_ZERO = 2, 0
_LUMA = np.array([0.299, 0.587, 0.114])
_DOUBTFUL_BITS = 4
"""If so many of the high bits are never used, the data is probably narrower than its file says."""


class Pixels(NamedTuple):
    values: NDArray[Any]
    """[height, width, channels]."""
    white: int | None
    """The largest value that the picture could hold. Floats and signed integers have none."""


def read_pixels(path: Path, channels: int, size: tuple[int, int]) -> Pixels:
    """Upright, on white where it is transparent, and cropped about its middle to fill `size`."""
    images = import_extra("PIL.Image", "image", "reading a picture")
    operations = import_extra("PIL.ImageOps", "image", "reading a picture")

    def fitted(image: Any) -> NDArray[Any]:
        return np.asarray(operations.fit(image, size, images.Resampling.BILINEAR))

    data = path.read_bytes()
    try:
        if (deep := _Reader(path, data, images, operations).deep()) is None:
            image = operations.exif_transpose(images.open(io.BytesIO(data))).convert("RGBA")
            image = images.alpha_composite(images.new("RGBA", image.size, "white"), image)
            return Pixels(
                np.atleast_3d(fitted(image.convert("L" if channels == 1 else "RGB"))), 255
            )
    except images.UnidentifiedImageError:
        raise InputError(f"{path} is not a picture in a format that Pillow reads") from None
    except (OSError, ValueError, SyntaxError, images.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a picture: {error}") from None
    values = _opaque(deep, channels).astype(np.float32)
    planes = [fitted(images.fromarray(plane)) for plane in np.moveaxis(values, 2, 0).copy()]
    return Pixels(np.stack(planes * (channels // len(planes)), 2), deep.white)


def _opaque(pixels: Pixels, channels: int) -> NDArray[Any]:
    values = pixels.values.astype(np.float64)
    if pixels.white and values.shape[2] in (2, 4):
        alpha = values[..., -1:] / pixels.white
        values = values[..., :-1] * alpha + pixels.white * (1 - alpha)
    return (values @ _LUMA)[..., None] if values.shape[2] > channels else values


class _Reader:
    """Pillow holds deep grey as it is, but of deep colour only the high bytes."""

    def __init__(self, path: Path, data: bytes, images: Any, operations: Any) -> None:
        self._path, self._data, self._images, self._operations = path, data, images, operations
        self._image = image = images.open(io.BytesIO(data))
        self._tags = getattr(image, "tag_v2", {})
        arguments = image.tile[0][3] if image.tile else None
        self._arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        self._layout = str(self._arguments[0])
        """Pillow's name for how the file stores a pixel, such as 'RGB;16B'."""

    def deep(self) -> Pixels | None:
        """None for a picture of up to eight unsigned bits a channel."""
        image, bits = self._image, self._tag(_BITS)
        if image.mode == "F":
            return Pixels(self._decoded(), None)
        if self._tag(_SAMPLE_FORMAT) == _SIGNED:
            return self._signed(self._decoded().astype(f"int{bits}"))
        if image.format == "PPM" and (image.mode == "I" or self._stated_white() > 255):
            return self._netpbm()
        if image.mode.startswith("I"):
            if image.mode == "I" and image.format not in ("TIFF", "PNG"):
                return self._signed(self._decoded())
            return self._unsigned(self._decoded().astype(np.uint32), 2 ** (bits or 16) - 1)
        if self._layout == "LA;16B":
            return self._unsigned(self._decoded("RGBA").view(">u2"), 65535)
        if bits == 16 or (image.format == "PNG" and ";16" in self._layout):
            return self._colour()
        return None

    def _tag(self, number: int) -> Any:
        value = self._tags.get(number)
        return value[0] if isinstance(value, tuple) else value

    def _stated_white(self) -> int:
        last = self._arguments[-1]
        return last if isinstance(last, int) else 0

    def _decoded(self, layout: str | None = None) -> NDArray[Any]:
        image = self._images.open(io.BytesIO(self._data))
        if layout is not None:
            image.tile = [
                t._replace(args=layout if isinstance(t.args, str) else (layout, *t.args[1:]))
                for t in image.tile
            ]
        return np.atleast_3d(np.asarray(self._operations.exif_transpose(image)))

    def _colour(self) -> Pixels:
        """Read with the other byte order, it gives its low bytes."""
        bands, _, order = self._layout.partition(";16")
        if bands not in ("RGB", "RGBA") or order not in ("B", "L", "N"):
            raise InputError(
                f"{self._path} has 16-bit colour that is not plain RGB: save it as PNG"
            )
        low = self._decoded(f"{bands};16{'L' if order == 'B' else 'B'}")
        return self._unsigned(self._decoded().astype(np.uint16) << 8 | low, 65535)

    def _netpbm(self) -> Pixels:
        """Its header states the range, and the values follow with nothing between."""
        codec, _, offset, _ = self._image.tile[0]
        white = 65535 if codec == "raw" else self._stated_white()
        shape = self._image.height, self._image.width, len(self._image.getbands())
        if codec == "ppm_plain":
            values = np.array(self._data[offset:].split()[: np.prod(shape)], np.int64)
        else:
            values = np.frombuffer(self._data, ">u2", np.prod(shape), offset)
        return self._unsigned(values.reshape(shape), white)

    def _unsigned(self, values: NDArray[Any], white: int) -> Pixels:
        brightest = int(values[..., : 1 if values.shape[2] < 3 else 3].max())
        if white >= 65535 and 0 < brightest <= white >> _DOUBTFUL_BITS:
            self._doubt(
                f"it could hold {white}, and is scaled by that, but reaches only {brightest}"
            )
        is_negative = self._tag(_PHOTOMETRIC) == _WHITE_IS_ZERO
        return Pixels(white - values if is_negative else values, white)

    def _signed(self, values: NDArray[Any]) -> Pixels:
        self._doubt(f"its signed integers, of {values.min()} to {values.max()}, stay as they are")
        return Pixels(values, None)

    def _doubt(self, reason: str) -> None:
        message = (
            f"the range of {self._path} is in doubt: {reason}.\n  --mean and --std rescale it."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
