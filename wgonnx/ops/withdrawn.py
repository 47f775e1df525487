"""The experimental operators that left the standard with opset 10. Old files still hold them."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.ops.attributes import Dims, Floats, Ints
from wgonnx.ops.checks import per_channel, require_floats, require_rank
from wgonnx.ops.normalisation import moments
from wgonnx.ops.registry import op
from wgonnx.ops.shapes import Slice
from wgonnx.tensor import Tensor, constant, functions, maths


@op
def Affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    require_floats(x)
    return x * alpha + beta


@op
def Scale(x: Tensor, *, scale: float = 1.0) -> Tensor:
    require_floats(x)
    return x * scale


@op
def ScaledTanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    require_floats(x)
    return maths.tanh(x * beta) * alpha


@op
def ParametricSoftplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    require_floats(x)
    return maths.softplus(x * beta) * alpha


@op
def ImageScaler(x: Tensor, *, bias: Floats = (), scale: float = 1.0) -> Tensor:
    require_floats(x)
    require_rank(x, "the image", 4)
    return x * scale + per_channel(constant(bias, x.dtype), x) if bias else x * scale


@op
def Crop(x: Tensor, *, border: Ints, scale: Ints = ()) -> Tensor:
    """`scale` is the height and width to keep, in place of the borders below and on the right."""
    require_rank(x, "the image", 4)
    require(len(border) == 4, f"border must be left, top, right and bottom, not {list(border)}")
    require(len(scale) in (0, 2), f"scale must be a height and a width, not {list(scale)}")
    require(min(*border, *scale) >= 0, "border and scale must not be negative")
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        size = x.shape[axis]
        require_fit(before + after <= size, f"cannot crop {before} and {after} from {size} pixels")
        count = scale[axis - 2] if scale else size - before - after
        require_fit(before + count <= size, f"{count} pixels from {before} on do not fit in {size}")
        x = x.slice(axis, before, count)
    return x


@op(moves_strings="first")
def DynamicSlice(x: Tensor, starts: Dims, ends: Dims, axes: Ints | None = None) -> Tensor:
    return Slice(x, starts, ends, axes)


@op(name="MeanVarianceNormalization")
def first_mean_variance_normalization(
    x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1
) -> Tensor:
    require_floats(x)
    require(x.rank >= 2, "the input needs a batch axis and a channel axis")
    centre, variance = moments(x, [a for a in range(x.rank) if across_channels or a != 1])
    y = x.widened() - centre
    return (y / functions.sqrt(variance) if normalize_variance else y).cast(x.dtype)
