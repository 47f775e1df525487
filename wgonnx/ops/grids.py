"""Ops whose values follow from their coordinates: ranges, diagonals, triangles, one-hot rows."""

from __future__ import annotations

import math

from wgonnx.errors import require, require_fit
from wgonnx.model import MAX_ELEMENTS
from wgonnx.ops.checks import scalar
from wgonnx.ops.registry import op
from wgonnx.ops.string_views import moved
from wgonnx.tensor import (
    Dim,
    Tensor,
    arange,
    checked,
    coordinates,
    dim,
    dtypes,
    resolver,
    views,
    where,
)
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.dtypes import FLOAT32, INT32, INT64
from wgonnx.tensor.functions import absolute, clamp, round_even
from wgonnx.tensor.joins import require_same_type
from wgonnx.tensor.queries import array_of, dims_of


@op
def Range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """Limits: narrow floats are stepped in float32, whatever `stash_type` says."""
    require_same_type([start, limit, delta])
    dtype = start.dtype
    start, limit, delta = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    count = _range_length(start, limit, delta)
    if dtypes.is_float(dtype) and dtypes.bits(dtype) < 32:
        start, delta = start.cast(FLOAT32), delta.cast(FLOAT32)
    y = arange(count).cast(start.dtype)
    if not _is(delta, 1):
        y = y * delta
    return (y if _is(start, 0) else y + start).cast(dtype)


def _is(x: Tensor, value: int) -> bool:
    return x.elements is not None and x.constant and bool(x.elements.item() == value)


def _range_length(start: Tensor, limit: Tensor, delta: Tensor) -> Dim:
    first, last, step = map(_whole_number, (start, limit, delta))
    if first is not None and last is not None and step is not None:
        require_fit(step != 0, "delta is 0")
        span = last - first if step > 0 else first - last
        return dim.maximum(dim.ceil_div(span, abs(step)), 0)
    if all(x.elements is not None for x in (start, limit, delta)):
        begin, end, stride = (float(array_of(x)) for x in (start, limit, delta))
        require(stride != 0, "delta is 0")
        count = (end - begin) / stride
        require(math.isfinite(count), f"there is no range from {begin} to {end} by {stride}")
        return max(math.ceil(count), 0)
    distance, delta = limit.widened() - start.widened(), delta.widened()
    distance, pace = where(delta < 0, -distance, distance), absolute(delta)
    # A GPU's division is not exact, so the quotient is only trusted to the nearest integer.
    nearest = round_even(distance / pace)
    steps = clamp(where(nearest * pace < distance, nearest + 1, nearest), 0, 2 * MAX_ELEMENTS)
    return resolver().count(checked(steps, pace > 0, "delta is 0").cast(INT32))[0]


def _whole_number(x: Tensor) -> Dim | None:
    """A scalar as a size. Exporters often cast one to float first, which is seen through."""
    if not dtypes.is_float(x.dtype):
        return dims_of(x)[0]
    if x.elements is not None:
        return int(value) if (value := float(x.elements.item())).is_integer() else None
    cast = views.under(x, views.Reshape)
    if is_cast(cast):
        (source,) = cast.sources
        return _whole_number(source) if dtypes.is_integer(source.dtype) else None
    return None


@op
def Trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, f"it takes a tensor of at least 2 axes, not {x.rank}")
    row, column = coordinates(x.shape[-2:])
    if k is not None:
        row = row + clamp(scalar(k, "k"), -x.shape[-2], x.shape[-1]).cast(INT32)
    return where(column >= row if upper else column <= row, x, 0)


@op
def EyeLike(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, f"it takes a matrix, not a tensor of {x.rank} axes")
    row, column = coordinates(x.shape)
    diagonal = (column - row).equal(min(max(k, -MAX_ELEMENTS), MAX_ELEMENTS))
    return diagonal.cast(x.dtype if dtype is None else dtypes.from_onnx(dtype))


@op
def OneHot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    require_fit(values.shape == (2,), "values must hold two elements: off and on")
    axis = indices.axis(axis, extra=1)
    (count,) = dims_of(scalar(depth, "depth").cast(INT64))
    require_fit(count >= 0, f"depth is {count}")
    wanted = indices.cast(INT64).unsqueeze(axis)
    positions = arange(count).cast(INT64).append_axes(indices.rank - axis)
    hot = where(wanted < 0, wanted + count, wanted).equal(positions)
    return moved(lambda pair: where(hot, pair.at(0, 1), pair.at(0, 0)), values)
