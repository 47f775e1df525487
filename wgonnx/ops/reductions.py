"""Ops that fold a tensor along some of its axes."""

from __future__ import annotations

from wgonnx.kernels.reduce import mean, total
from wgonnx.ops.registry import Ints, op
from wgonnx.tensor import Tensor


@op
def ReduceSum(
    x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    return total(x, axes or range(0 if noop_with_empty_axes else x.rank), keep=bool(keepdims))


@op
def ReduceMean(
    x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    return mean(x, axes or range(0 if noop_with_empty_axes else x.rank), keep=bool(keepdims))
