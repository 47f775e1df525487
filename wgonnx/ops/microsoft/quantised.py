"""The quantised ops that ONNX Runtime's tools write.

Products keep their exact integer sums. The others dequantise, run the float op and quantise
again, all of which fuses into one shader.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wgonnx.errors import ModelError, require
from wgonnx.ops import activations, logic, normalisation, pooling
from wgonnx.ops.integer_products import MatMulInteger, product_scale, requantised, single
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.quantisation import (
    DequantizeLinear,
    DynamicQuantizeLinear,
    QuantizeLinear,
    to_codes,
)
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor, concat, functions
from wgonnx.tensor.dtypes import FLOAT32, DType

op(domain=DOMAIN)(QuantizeLinear)
op(domain=DOMAIN)(DequantizeLinear)


@op(domain=DOMAIN)
def MatMulIntegerToFloat(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = MatMulInteger(a, b, a_zero_point, b_zero_point).cast(FLOAT32)
    y = (sums * product_scale(a_scale, b_scale)).cast(a_scale.dtype)
    return y if bias is None else y + bias


@op(domain=DOMAIN)
def DynamicQuantizeMatMul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero_point = DynamicQuantizeLinear(a)
    return MatMulIntegerToFloat(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@op(domain=DOMAIN)
def QGemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank == b.rank == 2, "A and B must be matrices")
    a, b = a.swap(0, 1) if transA else a, b.swap(0, 1) if transB else b
    sums = MatMulInteger(a, b, a_zero_point, b_zero_point)
    sums = sums if c is None else sums + c.expand(sums.shape)
    scale = product_scale(a_scale * alpha, b_scale)
    if y_scale is None or y_zero_point is None:
        require(y_scale is y_zero_point, "give both y_scale and y_zero_point, or neither")
        return sums.cast(FLOAT32) * scale
    return requantised(sums, scale, single(y_scale), single(y_zero_point))


def _quantised(y: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    return to_codes(y / single(scale), None if zero_point is None else single(zero_point), dtype)


def _register_unary(name: str, function: Callable[..., Tensor], **forwarded: Any) -> None:
    def quantised(
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None,
        **attributes: Any,
    ) -> Tensor:
        y = function(DequantizeLinear(x, x_scale, x_zero_point), **attributes)
        return _quantised(y, y_scale, y_zero_point, x.dtype)

    op(name=name, domain=DOMAIN, attributes=attributes_of(function) | forwarded)(quantised)


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    def quantised(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None,
    ) -> Tensor:
        first = DequantizeLinear(a, a_scale, a_zero_point)
        y = function(first, DequantizeLinear(b, b_scale, b_zero_point))
        return _quantised(y, y_scale, y_zero_point, a.dtype)

    op(name=name, domain=DOMAIN)(quantised)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return (normalisation.Softmax if opset >= 13 else normalisation.flat_softmax)(x, axis=axis)


def _register_pool(name: str, pool: Callable[..., Tensor]) -> None:
    def pooled(x: Tensor, *, channels_last: int = 0, **window: Any) -> Tensor:
        return pool(x.move(-1, 1), **window).move(1, -1) if channels_last else pool(x, **window)

    _register_unary(name, pooled, **attributes_of(pool))


_register_binary("QLinearAdd", functions.add)
_register_binary("QLinearMul", functions.multiply)
_register_unary("QLinearSigmoid", activations.Sigmoid)
_register_unary("QLinearLeakyRelu", activations.LeakyRelu)
_register_unary("QLinearSoftmax", _softmax)
_register_pool("QLinearAveragePool", pooling.AveragePool)
_register_pool("QLinearGlobalAveragePool", pooling.GlobalAveragePool)


@op(domain=DOMAIN)
def QLinearConcat(
    y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor | None, axis: int
) -> Tensor:
    require(inputs and len(inputs) % 3 == 0, "each part needs codes, a scale and a zero point")
    parts = []
    for x, scale, zero_point in zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True):
        if x is None or scale is None:
            raise ModelError("each part needs codes and a scale")
        parts.append(DequantizeLinear(x, scale, zero_point))
    return QuantizeLinear(concat(parts, axis), y_scale, y_zero_point)


@op(domain=DOMAIN)
def QLinearWhere(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    x, y = DequantizeLinear(x, x_scale, x_zero_point), DequantizeLinear(y, y_scale, y_zero_point)
    return QuantizeLinear(logic.Where(condition, x, y), z_scale, z_zero_point)
