"""Matrix products and convolutions of quantised tensors. Their sums are exact, in int32."""

from __future__ import annotations

from typing import Any

from wgonnx.errors import require
from wgonnx.kernels.matmul import matmul
from wgonnx.ops.convolution import Conv
from wgonnx.ops.quantisation import centred, spread, to_codes
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor, dtypes
from wgonnx.tensor.dtypes import FLOAT32, INT32, DType


@op
def MatMulInteger(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    require(dtypes.is_integer(a.dtype) and dtypes.is_integer(b.dtype), "A and B must be integers")
    return _product(a, a_zero_point, b, b_zero_point, INT32)


@op
def QLinearMatMul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    exact = dtypes.is_integer(a.dtype) and dtypes.is_integer(b.dtype)
    sums = _product(a, a_zero_point, b, b_zero_point, INT32 if exact else FLOAT32)
    return requantised(sums, product_scale(a_scale, b_scale), by_row(y_scale), by_row(y_zero_point))


@op(attributes=attributes_of(Conv))
def ConvInteger(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **window: Any,
) -> Tensor:
    return _convolved(x, x_zero_point, w, w_zero_point, None, window)


@op(attributes=attributes_of(Conv))
def QLinearConv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    sums = _convolved(x, x_zero_point, w, w_zero_point, bias, window)
    scale = single(x_scale) * spread(w_scale, sums, 1)
    return requantised(sums, scale, single(y_scale), single(y_zero_point))


def requantised(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    """Sums whose unit is `scale`, as codes of the zero point's type."""
    steps = sums.cast(FLOAT32) * (scale / y_scale.cast(FLOAT32))
    return to_codes(steps, y_zero_point, y_zero_point.dtype)


def product_scale(a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """The unit of a matrix product's sums."""
    return by_row(a_scale).cast(FLOAT32) * _by_column(b_scale).cast(FLOAT32)


def single(parameter: Tensor) -> Tensor:
    require(parameter.size == 1, "this scale and zero point must be single values")
    return parameter.reshape([])


def by_row(parameter: Tensor) -> Tensor:
    """A vector has a value for each row. Other ranks broadcast as they are."""
    parameter = _by_column(parameter)
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


def _by_column(parameter: Tensor) -> Tensor:
    return parameter.reshape([]) if parameter.size == 1 else parameter


def _product(
    a: Tensor, a_zero_point: Tensor | None, b: Tensor, b_zero_point: Tensor | None, dtype: DType
) -> Tensor:
    a = centred(a, a_zero_point, dtype, by_row)
    return matmul(a, centred(b, b_zero_point, dtype, _by_column))


def _convolved(
    x: Tensor,
    x_zero_point: Tensor | None,
    w: Tensor,
    w_zero_point: Tensor | None,
    bias: Tensor | None,
    window: dict[str, Any],
) -> Tensor:
    """Padding comes after the zero point is taken away, so it stands for zero."""
    weights = centred(w, w_zero_point, INT32, lambda zero: spread(zero, w, 0))
    return Conv(centred(x, x_zero_point, INT32, single), weights, bias, **window)
