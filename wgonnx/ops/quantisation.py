"""Between floats and their quantised codes.

All of it is views and maps. So quantising joins the store of the kernel before it, and weights
stay narrow on the device until the kernel that uses them loads them.
"""

from __future__ import annotations

from collections.abc import Callable

from wgonnx.errors import require, require_fit
from wgonnx.kernels.reduce import reduce
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, casts, dim, dtypes, functions, stack, where
from wgonnx.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, DType
from wgonnx.text import shape_text


@op
def QuantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else UINT8
    if zero_point is not None:
        agrees = not output_dtype or dtype == zero_point.dtype
        require(agrees, f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        dtype, zero_point = zero_point.dtype, spread(zero_point, x, axis, block_size)
    division = dtypes.from_onnx(precision) if precision else scale.dtype
    if division not in (FLOAT16, BFLOAT16):
        division = FLOAT32
    divisor = spread(scale.cast(division).cast(FLOAT32), x, axis, block_size)
    steps = (x.cast(division).cast(FLOAT32) / divisor).cast(division).cast(FLOAT32)
    return to_codes(steps, zero_point, dtype, saturate=bool(saturate))


@op
def DequantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype
    steps = centred(x, zero_point, FLOAT32, lambda zero: spread(zero, x, axis, block_size))
    y = steps * spread(scale, x, axis, block_size).cast(FLOAT32)
    return y.cast(FLOAT32 if dtype == casts.E8M0 else dtype)


@op
def DynamicQuantizeLinear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # One reduction finds how far the values reach on both sides of zero.
    values = x.cast(FLOAT32).flatten()
    reach = functions.maximum(reduce(stack([-values, values], 0), functions.maximum, [1]), 0)
    below, above = reach.at(0, 0), reach.at(0, 1)
    span = below + above
    scale = where(span.equal(0), 1, functions.divide_exactly(span, 255))
    zero_point = to_codes(below / scale, None, UINT8)
    return QuantizeLinear(x, scale, zero_point), scale, zero_point


def to_codes(
    steps: Tensor, zero_point: Tensor | None, dtype: DType, *, saturate: bool = True
) -> Tensor:
    """The nearest codes for float32 values that have been divided by their scale."""
    if dtypes.is_integer(dtype):
        steps = functions.round_even(functions.for_rounding(steps))
    if zero_point is not None and not _is_zero(zero_point):
        steps = steps + zero_point.cast(FLOAT32)
    if dtypes.is_float(dtype):
        return casts.cast(steps, dtype, saturate=saturate)
    return functions.clamp(steps, *dtypes.limits(dtype)).cast(INT32).cast(dtype)


def centred(
    codes: Tensor, zero_point: Tensor | None, dtype: DType, align: Callable[[Tensor], Tensor]
) -> Tensor:
    """Codes less their zero point, in a wider type. `align` makes the zero point broadcast."""
    if zero_point is None:
        return codes.cast(dtype)
    require(
        zero_point.dtype == codes.dtype,
        f"the zero point is {zero_point.dtype}, but the codes are {codes.dtype}",
    )
    aligned = align(zero_point)
    if _is_zero(zero_point):
        return codes.cast(dtype)
    return codes.cast(dtype) - aligned.cast(dtype).expand(codes.shape)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the tensor, for an axis or for blocks, made to broadcast to `x`."""
    require(block_size >= 0, f"block_size must not be negative, but is {block_size}")
    if parameter.size == 1:
        return parameter.reshape([])
    axis = x.axis(axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    wanted = (*before, dim.ceil_div(size, block_size), *after) if block_size else (size,)
    require_fit(
        parameter.shape == wanted,
        f"the scale and zero point must be single values or have shape {shape_text(wanted)}, "
        f"but one has shape {shape_text(parameter.shape)}",
    )
    if not block_size:
        return parameter.append_axes(len(after))
    return parameter.repeat(axis, block_size).slice(axis, 0, size)


def _is_zero(zero_point: Tensor) -> bool:
    return zero_point.elements is not None and not zero_point.elements.any()
