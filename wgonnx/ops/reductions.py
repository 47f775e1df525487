"""Ops that fold a tensor along some of its axes, to one value or to running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from wgonnx.kernels.reduce import mean, reduce, total
from wgonnx.kernels.scan import scan
from wgonnx.ops.attributes import Int, Ints
from wgonnx.ops.registry import op
from wgonnx.tensor import Function, Tensor, dtypes, functions, maths, where
from wgonnx.tensor.dtypes import FLOAT32

Fold = Callable[[Tensor, Sequence[int]], Tensor]
"""Reduces these axes of a tensor to size 1."""


def _reduction(name: str, fold: Fold) -> None:
    """Register an op of the Reduce family, all of which take the same inputs and attributes."""

    @op(name=name)
    def run(
        x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        folded = [x.axis(a) for a in axes or range(0 if noop_with_empty_axes else x.rank)]
        y = fold(x, folded)
        return y if keepdims else y.reshape(s for a, s in enumerate(x.shape) if a not in folded)


def _folding(function: Function) -> Fold:
    return lambda x, axes: reduce(x, function, axes, keep=True)


def _in_floats(fold: Fold) -> Fold:
    """Integers take the way through float32, and the result is truncated."""
    return lambda x, axes: (
        fold(x, axes) if dtypes.is_float(x.dtype) else fold(x.cast(FLOAT32), axes).cast(x.dtype)
    )


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(x, axes, keep=True)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduce(x, functions.maximum, axes, keep=True)
    finite = maths.is_finite(peak)
    shifted = _sum(functions.exp(x - where(finite, peak, 0)), axes)
    return where(finite, functions.log(shifted) + peak, peak)


_reduction("ReduceSum", _sum)
_reduction("ReduceProd", _folding(functions.multiply))
_reduction("ReduceMax", _folding(functions.maximum))
_reduction("ReduceMin", _folding(functions.minimum))
_reduction("ReduceMean", lambda x, axes: mean(x, axes, keep=True))
_reduction("ReduceSumSquare", lambda x, axes: _sum(x * x, axes))
_reduction("ReduceL1", lambda x, axes: _sum(functions.absolute(x), axes))
_reduction("ReduceL2", _in_floats(lambda x, axes: functions.sqrt(_sum(x * x, axes))))
_reduction("ReduceLogSum", _in_floats(lambda x, axes: functions.log(_sum(x, axes))))
_reduction("ReduceLogSumExp", _in_floats(_log_sum_exp))


@op
def CumSum(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, functions.add, x.axis(axis), bool(exclusive), bool(reverse))


@op
def CumProd(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, functions.multiply, x.axis(axis), bool(exclusive), bool(reverse))


@op
def LogCumSumExp(x: Tensor, *, axis: int = 0) -> Tensor:
    return scan(x, maths.log_add_exp, axis)


def _running(x: Tensor, function: Function, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    if reverse:
        return scan(x.flip(axis), function, axis, exclusive=exclusive).flip(axis)
    return scan(x, function, axis, exclusive=exclusive)
