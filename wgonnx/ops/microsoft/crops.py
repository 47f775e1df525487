"""Pieces cut out of a tensor, as TensorFlow's `crop_and_resize` and PyTorch's `unfold` do."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.sampling import crop_regions
from wgonnx.ops.attributes import Dims
from wgonnx.ops.checks import require_floats, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.ops.sampling import images_of_boxes, require_regions
from wgonnx.tensor import Tensor
from wgonnx.tensor.dtypes import FLOAT32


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

    y = crop_regions(
        x.move(1, -1),
        images_of_boxes(batch_indices, x),
        rois.cast(FLOAT32),
        crop_size,
        nearest=mode == "nearest",
        outside=extrapolation_value,
    )
    return y.move(-1, 1)
