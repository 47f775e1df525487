"""Comparisons, logic, and work on the bits of integers."""

from __future__ import annotations

from functools import partial

from wgonnx.errors import require
from wgonnx.ops.arithmetic import binary_op
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes, full, functions, maths, where
from wgonnx.tensor.ratios import comparable


@partial(binary_op, moves_strings="all")
def Equal(a: Tensor, b: Tensor) -> Tensor:
    return functions.equal(*comparable(a, b))


@binary_op
def Less(a: Tensor, b: Tensor) -> Tensor:
    return functions.less(*comparable(a, b))


@binary_op
def Greater(a: Tensor, b: Tensor) -> Tensor:
    return functions.less(*comparable(b, a))


@op
def LessOrEqual(a: Tensor, b: Tensor) -> Tensor:
    return functions.less_equal(*comparable(a, b))


@op
def GreaterOrEqual(a: Tensor, b: Tensor) -> Tensor:
    return functions.less_equal(*comparable(b, a))


@op
def IsNaN(x: Tensor) -> Tensor:
    return maths.is_nan(x)


@op
def IsInf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return maths.is_infinite(x)
    if detect_negative or detect_positive:
        return maths.is_infinite(x) & (x > 0 if detect_positive else x < 0)
    return full(x.shape, False, dtypes.BOOL)


@op(moves_strings="all")
def Where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require(condition.dtype == dtypes.BOOL, f"the condition must be bool, not {condition.dtype}")
    return where(condition, x, y)


@binary_op
def And(a: Tensor, b: Tensor) -> Tensor:
    return a & b


@binary_op
def Or(a: Tensor, b: Tensor) -> Tensor:
    return a | b


@binary_op
def Xor(a: Tensor, b: Tensor) -> Tensor:
    return a ^ b


@op
def Not(x: Tensor) -> Tensor:
    return ~x


op(name="BitwiseAnd")(And)
op(name="BitwiseOr")(Or)
op(name="BitwiseXor")(Xor)
op(name="BitwiseNot")(Not)


@op
def BitShift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    require(direction in ("LEFT", "RIGHT"), f"direction must be LEFT or RIGHT, not {direction!r}")
    return maths.shift_left(x, y) if direction == "LEFT" else maths.shift_right(x, y)
