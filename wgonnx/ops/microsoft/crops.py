"""Pieces cut out of a tensor, as TensorFlow's `crop_and_resize` and PyTorch's `unfold` do."""

from __future__ import annotations

from typing import NamedTuple

from wgonnx.errors import require, require_fit
from wgonnx.ops.attributes import Dims
from wgonnx.ops.checks import require_floats, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.ops.sampling import images_of_boxes, require_regions
from wgonnx.tensor import Dim, Tensor, arange, coordinates, functions, maths, where
from wgonnx.tensor.dtypes import FLOAT32, INT32


@op(domain=DOMAIN)
def UnfoldTensor(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    require(size > 0 and step > 0, f"size and step must be positive, not {size} and {step}")
    axis = x.axis(dim)
    require_fit(size <= x.shape[axis], f"a slice of {size} does not fit an axis of {x.shape[axis]}")
    return x.windows(axis, (x.shape[axis] - size) // step + 1, size, step).move(axis + 1, -1)


@op(domain=DOMAIN)
def CropAndResize(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    crop_size: Dims,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    mode = mode.lower()
    require(mode in ("bilinear", "nearest"), f"mode must be bilinear or nearest, not {mode!r}")
    require(len(crop_size) == 2, f"crop_size must be a height and a width, not {list(crop_size)}")
    require_fit(all(size > 0 for size in crop_size), f"cannot crop to the size {list(crop_size)}")
    require_regions(x, rois, 4)
    require_floats(rois)
    require_shape(batch_indices, "batch_indices", rois.shape[:1])

    top, left, bottom, right = (rois.cast(FLOAT32).slice(1, n, 1) for n in range(4))
    boxes, (height, width) = rois.shape[0], crop_size
    rows = _places(top, bottom, height, x.shape[2]).reshape([boxes, 1, height, 1])
    columns = _places(left, right, width, x.shape[3]).reshape([boxes, 1, 1, width])
    down, across = _Between.of(rows, x.shape[2]), _Between.of(columns, x.shape[3])
    image = images_of_boxes(batch_indices, x).append_axes(3)
    channel = coordinates(x.shape)[1]

    def pixel(row: Tensor, column: Tensor) -> Tensor:
        return x.pick(image, channel, row, column).cast(FLOAT32)

    def along(row: Tensor) -> Tensor:
        return across.blend(pixel(row, across.low), pixel(row, across.high))

    if mode == "nearest":
        y = pixel(down.nearest, across.nearest)
    else:
        y = down.blend(along(down.low), along(down.high))
    return where(down.inside & across.inside, y, extrapolation_value).cast(x.dtype)


def _places(start: Tensor, end: Tensor, count: Dim, size: Dim) -> Tensor:
    """[box, count] in pixels. Rounding must not push the last place of a box off the image."""
    if count == 1:
        return (start + end) * 0.5 * (size - 1)
    number = arange(count).cast(FLOAT32)
    step = functions.divide_exactly((end - start) * (size - 1), count - 1)
    places = where(number.equal(count - 1), end * (size - 1), start * (size - 1) + number * step)
    return places.stored()


class _Between(NamedTuple):
    """The pixels on either side of places along one axis."""

    low: Tensor
    high: Tensor
    share: Tensor
    """How far each place lies towards `high`."""
    inside: Tensor

    @classmethod
    def of(cls, places: Tensor, size: Dim) -> _Between:
        inside = maths.is_finite(places) & (places >= 0) & (places <= size - 1)
        places = where(inside, places, 0)
        low = functions.floor(places)
        return cls(low.cast(INT32), functions.ceil(places).cast(INT32), places - low, inside)

    @property
    def nearest(self) -> Tensor:
        return where(self.share < 0.5, self.low, self.high)

    def blend(self, low: Tensor, high: Tensor) -> Tensor:
        return low + (high - low) * self.share
