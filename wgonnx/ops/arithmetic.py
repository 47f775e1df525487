"""Elementwise arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from wgonnx.errors import require
from wgonnx.ops.registry import op
from wgonnx.ops.string_views import Moves
from wgonnx.tensor import Tensor, functions, maths

Binary = Callable[[Tensor, Tensor], Tensor]


def binary_op(function: Binary, moves_strings: Moves | None = None) -> Binary:
    """Register an op of two operands, and its form before opset 7, where `axis` aligns them."""

    def aligned(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None:
            b = b.append_axes(a.rank - a.axis(axis) - b.rank)
        return function(a, b)

    op(name=function.__name__)(aligned)
    return op(since=7, moves_strings=moves_strings)(function)


@binary_op
def Add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@binary_op
def Sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@binary_op
def Mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@binary_op
def Div(a: Tensor, b: Tensor) -> Tensor:
    return a / b


@binary_op
def Pow(x: Tensor, y: Tensor) -> Tensor:
    return maths.power(x, y)


@op
def Mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    require(fmod in (0, 1), f"fmod must be 0 or 1, but is {fmod}")
    return maths.remainder(a, b) if fmod else maths.modulo(a, b)


@op
def Sum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(functions.add, others, first)


@op
def Mean(first: Tensor, *others: Tensor) -> Tensor:
    return Sum(first, *others) / (1 + len(others))


@op
def Min(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(functions.minimum, others, first)


@op
def Max(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(functions.maximum, others, first)


@op
def Neg(x: Tensor) -> Tensor:
    return -x


@op
def Abs(x: Tensor) -> Tensor:
    return functions.absolute(x)


@op
def Sign(x: Tensor) -> Tensor:
    return maths.sign(x)


@op
def Reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@op
def Floor(x: Tensor) -> Tensor:
    return functions.floor(functions.for_rounding(x))


@op
def Ceil(x: Tensor) -> Tensor:
    return functions.ceil(functions.for_rounding(x))


@op
def Round(x: Tensor) -> Tensor:
    return functions.round_even(functions.for_rounding(x))
