"""Reductions: sums, products and extremes over any axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from wgonnx.errors import require
from wgonnx.kernels.layout import in_pieces, is_contiguous
from wgonnx.tensor import (
    Code,
    Function,
    Out,
    Primitive,
    Target,
    Tensor,
    constant,
    dim,
    dtypes,
    functions,
    launch,
)
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.launches import LANES
from wgonnx.tensor.leaves import MAX_SIZES, as_tensor

MAX_PER_LANE = 2048
"""Elements that one lane folds. It bounds rounding error, and old lavapipe's loop budget."""
STAGE_WIDTH = 16 * LANES
"""A longer row than a workgroup should take is first folded in pieces of this many elements."""
BUSY_LANES = {"gpu": 16384, "cpu": 8}
"""So many invocations keep a device busy."""


def reduce(x: Tensor, function: Function, axes: Iterable[int], *, keep: bool = False) -> Tensor:
    """Fold `x` over these axes with add, multiply, minimum or maximum."""
    folded = tuple(sorted({x.axis(axis) for axis in axes}))
    _require_defined(function, x.dtype)
    kept = [1 if axis in folded else size for axis, size in enumerate(x.shape)]
    if all(dim.same(x.shape[axis], 1) for axis in folded):
        y = x
    elif (
        x.elements is not None and 0 < x.elements.size <= MAX_SIZES and not dtypes.is_float(x.dtype)
    ):
        y = _on_host(x, function, folded)
    else:
        y = reduction(kept, x.dtype, x, function=function, axes=folded)
    return y if keep else y.reshape(s for axis, s in enumerate(x.shape) if axis not in folded)


def total(x: Tensor, axes: Iterable[int], *, keep: bool = False) -> Tensor:
    return reduce(x, functions.add, axes, keep=keep)


def mean(x: Tensor, axes: Iterable[int], *, keep: bool = False) -> Tensor:
    folded = {x.axis(axis) for axis in axes}
    count = dim.product(x.shape[axis] for axis in folded)
    if dtypes.kind(x.dtype) != "f32":
        return total(x, folded, keep=keep) / count
    # A count need not fit the narrow float types.
    return functions.divide_by(as_tensor(count, dtypes.FLOAT32), total(x, folded, keep=keep))


def _on_host(x: Tensor, function: Function, axes: tuple[int, ...]) -> Tensor:
    """Shape arithmetic, such as the product of some sizes."""
    for axis in axes:
        first, *others = (x.slice(axis, position, 1) for position in range(x.shape[axis]))
        x = functools.reduce(function, others, first)
    return x


@Primitive
def reduction(target: Target, x: Tensor, *, function: Function, axes: tuple[int, ...]) -> Tensor:
    others = [axis for axis in range(x.rank) if axis not in axes]
    width = dim.product(x.shape[axis] for axis in axes)
    rows = x.permute([*others, *axes]).reshape([dim.product(x.shape[a] for a in others), width])
    neutral = neutral_of(function, x.dtype)
    few_rows = dim.hint(rows.shape[0]) * LANES < BUSY_LANES[target.family]
    while width > (4 * STAGE_WIDTH if few_rows else MAX_PER_LANE * LANES):
        pieces = in_pieces(rows, 1, STAGE_WIDTH, neutral)
        count, width, _ = pieces.shape
        staged = pieces.reshape([count * width, STAGE_WIDTH])
        rows = _fold_rows(target, staged, function, neutral).reshape([count, width])
    y = _fold_rows(target, rows, function, neutral)
    return y.reshape(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _fold_rows(target: Target, x: Tensor, function: Function, neutral: Tensor) -> Tensor:
    rows, width = x.shape
    team = target.choose("reduce", x.shape, _teams(target, x))
    return launch(
        "reduce.wgsl",
        workgroups=dim.ceil_div(rows, LANES // team),
        work=x.size * step_work(x.dtype),
        unbaked=["rows"],
        shareable=["width"],
        takes_float64=True,
        summed=["x"] if function in (functions.add, functions.multiply) else [],
        x=x,
        neutral=neutral,
        y=Out([rows], x.dtype),
        element=x.dtype,
        combine=combining(function, x.dtype),
        team=team,
        rows=rows,
        width=width,
    )


def _teams(target: Target, x: Tensor) -> list[int]:
    """How many lanes might share each row of a matrix; the likely best number comes first."""
    rows, width = map(dim.hint, x.shape)
    if x.shape[1] > MAX_PER_LANE:
        return [LANES]
    # Neighbouring lanes of a GPU should read neighbouring elements.
    along = target.family == "gpu" and is_contiguous(x)
    crowded = rows >= BUSY_LANES[target.family] or not dim.is_fixed(x.shape[:1])
    best = 1 if width <= 16 or (crowded and not along) else 8 if width <= 128 else LANES
    return list(dict.fromkeys([best, 1, 8, LANES]))


def step_work(dtype: DType) -> int:
    """About how many instructions one multiply-add takes."""
    return 256 if dtype == dtypes.FLOAT64 else 1


def _require_defined(function: Function, dtype: DType) -> None:
    require(function.code(dtype), f"{function.name} is not defined for {dtype} tensors")


def combining(function: Function, dtype: DType) -> Code:
    """The function as a WGSL expression in `a` and `b`."""
    _require_defined(function, dtype)
    return Code(str(function.code(dtype)).format("a", "b"))


def neutral_of(function: Function, dtype: DType) -> Tensor:
    """The scalar that leaves the other operand of `function` as it is."""
    if function in (functions.add, functions.multiply):
        return constant(int(function is functions.multiply), dtype)
    low, high = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.limits(dtype)
    return constant(high if function is functions.minimum else low, dtype)
