"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes, functions, where


@op
def Add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@op
def Sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@op
def Mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@op
def Div(a: Tensor, b: Tensor) -> Tensor:
    return a / b


@op
def Sqrt(x: Tensor) -> Tensor:
    return functions.sqrt(x)


@op
def Equal(a: Tensor, b: Tensor) -> Tensor:
    return a.equal(b)


@op
def Less(a: Tensor, b: Tensor) -> Tensor:
    return a < b


@op
def Greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@op
def Where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition, x, y)


@op
def Relu(x: Tensor) -> Tensor:
    return functions.maximum(x, 0)


@op
def Cast(x: Tensor, *, to: int) -> Tensor:
    return x.cast(dtypes.from_onnx(to))
