"""Ops that write into a copy of a tensor at positions given by another."""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.errors import require, require_fit
from wgonnx.kernels.scatter import accumulate, overwrite
from wgonnx.ops.checks import require_shape
from wgonnx.ops.gathers import element_places, tuple_places
from wgonnx.ops.registry import op
from wgonnx.ops.string_views import moved
from wgonnx.tensor import Dim, Tensor, checked, coordinates, dim, dtypes, full, functions, where
from wgonnx.tensor.dtypes import FLOAT32, INT32, INT64
from wgonnx.tensor.joins import require_same_type
from wgonnx.tensor.maths import remainder

_REDUCTIONS = {
    "add": functions.add,
    "mul": functions.multiply,
    "max": functions.maximum,
    "min": functions.minimum,
}


@op(name="Scatter", lazy_strings=True)
@op(lazy_strings=True)
def ScatterElements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """Limits: floats that meet in one place are added or multiplied in no fixed order."""
    require_shape(updates, "the updates", indices.shape)
    return _scattered(x, element_places(x, indices, axis), indices.shape, updates, reduction)


@op(lazy_strings=True)
def ScatterND(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """Limits: floats that meet in one place are added or multiplied in no fixed order."""
    places = tuple_places(x, indices)
    require_shape(updates, "the updates", [*indices.shape[:-1], *x.shape[len(places) :]])
    return _scattered(x, places, indices.shape[:-1], updates, reduction)


def _scattered(
    x: Tensor, places: Sequence[Tensor], shape: Sequence[Dim], updates: Tensor, reduction: str
) -> Tensor:
    """`places` broadcast to `shape`, and are coordinates along the first axes of `x`."""
    require(reduction in (*_REDUCTIONS, "none", "mean"), f"there is no reduction {reduction!r}")
    require_same_type([x, updates])
    if dim.same(updates.size, 0):
        return x
    slots = full(shape, 0, INT32)
    for place, size in zip(places, x.shape, strict=False):
        slots = slots * size + place
    slots = slots.flatten()
    count, width = dim.product(x.shape[: len(places)]), dim.product(x.shape[len(places) :])

    def write(old: Tensor, new: Tensor) -> Tensor:
        rows, new = old.reshape([count, width]), new.reshape([slots.size, width])
        if reduction in _REDUCTIONS:
            return accumulate(rows, slots, new, _REDUCTIONS[reduction]).reshape(x.shape)
        return (_mean if reduction == "mean" else overwrite)(rows, slots, new).reshape(x.shape)

    return moved(write, x, updates) if reduction == "none" else write(x, updates)


def _mean(x: Tensor, slots: Tensor, updates: Tensor) -> Tensor:
    require(x.dtype != dtypes.BOOL, "bool tensors have no mean")
    ones = full([slots.size, 1], 1, INT32)
    counts = accumulate(full([x.shape[0], 1], 1, INT32), slots, ones, functions.add)
    if dtypes.is_float(x.dtype):
        sums = accumulate(x, slots, updates, functions.add)
        return functions.divide_by(counts.cast(FLOAT32), sums)
    # Whole shares and what is left over are summed apart, so that neither sum can overflow.
    wide = x.dtype if dtypes.bits(x.dtype) == 64 else INT64
    counts = counts.cast(wide)
    old, new = _divided(x.cast(wide), counts), _divided(updates.cast(wide), counts.take(0, slots))
    shares, left = (accumulate(a, slots, b, functions.add) for a, b in zip(old, new, strict=True))
    whole, rest = _divided(left, counts)
    return (shares + whole - (rest < 0).cast(wide)).cast(x.dtype)


def _divided(x: Tensor, divisor: Tensor) -> tuple[Tensor, Tensor]:
    quotient = x / divisor
    return quotient, x - quotient * divisor


@op
def TensorScatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = past_cache.axis(axis)
    require(axis > 0, "axis 0 is the batch, and cannot be the sequence too")
    require(mode in ("linear", "circular"), f"there is no mode {mode!r}")
    require(update.rank == past_cache.rank, "the update and the cache differ in rank")
    batch, room, length = past_cache.shape[0], past_cache.shape[axis], update.shape[axis]
    shape = [*past_cache.shape[:axis], length, *past_cache.shape[axis + 1 :]]
    require_shape(update, "the update", shape)
    require_fit(length <= room, f"an update of length {length} does not fit a cache of {room}")
    if dim.same(length, 0):
        return past_cache
    starts = full([batch], 0, INT64) if write_indices is None else write_indices
    require_fit(starts.shape == (batch,), f"there must be {batch} write indices, in one axis")
    if mode == "circular":
        starts = remainder(checked(starts, starts >= 0, "a write index is negative"), room)
    else:
        fault = f"a write index is negative, or leaves no room for the update in a cache of {room}"
        starts = checked(starts, (starts >= 0) & (starts <= room - length), fault)
    grid = coordinates(past_cache.shape)
    offset = grid[axis] - starts.cast(INT32).reshape(grid[0].shape)
    # In linear mode this moves the places before the start to beyond the update's end.
    offset = where(offset < 0, offset + room, offset)
    grid[axis] = functions.minimum(offset, length - 1)
    return where(offset < length, update.pick(*grid), past_cache)
