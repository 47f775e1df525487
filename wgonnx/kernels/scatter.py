"""Writing rows of updates into the rows of a matrix that their slots name."""

from __future__ import annotations

import numpy as np

from wgonnx.errors import require
from wgonnx.kernels.reduce import combining, neutral_of
from wgonnx.kernels.sort import argsort, doublings, join_words, sort_keys
from wgonnx.tensor import (
    Code,
    Dim,
    Function,
    Out,
    Tensor,
    arange,
    constant,
    dim,
    dtypes,
    full,
    launch,
    where,
)
from wgonnx.tensor.dtypes import INT32, UINT32
from wgonnx.tensor.functions import add, maximum, minimum
from wgonnx.tensor.leaves import foldable

_ATOMICS = {add: Code("atomicAdd"), maximum: Code("atomicMax"), minimum: Code("atomicMin")}


def overwrite(x: Tensor, slots: Tensor, updates: Tensor) -> Tensor:
    """Write updates to their slots. Where several share a slot, the last one wins."""
    writer = _last_writers(slots, x.shape[0])
    return where((writer >= 0).unsqueeze(1), updates.take(0, maximum(writer, 0)), x)


def _last_writers(slots: Tensor, count: Dim) -> Tensor:
    """For each of `count` slots, the last place at which it is named, or -1."""
    if slots.elements is not None and slots.constant and foldable([count], [slots]):
        writers = np.full(int(count), -1, INT32)
        np.maximum.at(writers, slots.elements, np.arange(slots.elements.size))
        return constant(writers)
    places = arange(slots.size).unsqueeze(1)
    return accumulate(full([count, 1], -1, INT32), slots, places, maximum).flatten()


def accumulate(x: Tensor, slots: Tensor, updates: Tensor, function: Function) -> Tensor:
    """Fold the updates into their rows with add, multiply, minimum or maximum, in any order."""
    kind = dtypes.kind(x.dtype)
    if not dtypes.is_float(x.dtype) and dtypes.bits(x.dtype) < 32:
        return accumulate(x.cast(INT32), slots, updates.cast(INT32), function).cast(x.dtype)
    require(function.code(x.dtype), f"{function.name} is not defined for {x.dtype} tensors")
    if kind not in ("i64", "u64", "f64"):
        return _deposited(Out(x.shape, x.dtype, start=x), slots, updates, function)
    if function is not add or kind == "f64":
        return _accumulated_in_order(x, slots, updates, function)
    words = Out([*x.shape, 2], UINT32, start=full([], 0, UINT32))
    sums = _deposited(words, slots, updates, add)
    return x + join_words(sums.at(2, 1), sums.at(2, 0)).cast(x.dtype)


def _deposited(y: Out, slots: Tensor, updates: Tensor, function: Function) -> Tensor:
    dtype, wide = updates.dtype, y.dtype != updates.dtype
    return launch(
        "indexing/scatter.wgsl",
        items=updates.size,
        reread=[] if dim.same(updates.shape[1], 1) else ["slots"],
        slots=slots,
        updates=updates,
        neutral=neutral_of(function, dtype),
        y=y,
        element=dtype,
        word=INT32 if dtype == INT32 else UINT32,
        wide=wide,
        atomic=None if wide or dtypes.is_float(dtype) else _ATOMICS.get(function),
        combine=combining(function, dtype),
        width=updates.shape[1],
        slot_count=y.shape[0],
    )


def _accumulated_in_order(x: Tensor, slots: Tensor, updates: Tensor, function: Function) -> Tensor:
    """No atomic holds 64 bits, so the updates of each slot are sorted together and scanned."""
    order = argsort(sort_keys(slots.unsqueeze(0))).flatten()
    labels = slots.take(0, order)
    last_step = doublings(2, slots.size)
    totals = launch(
        "indexing/scan_runs.wgsl",
        items=updates.size,
        steps=last_step + 1,
        reread=["labels"],
        takes_float64=True,
        x=updates.take(0, order),
        labels=labels,
        totals=Out([2, *updates.shape], x.dtype),
        element=x.dtype,
        combine=combining(function, x.dtype),
        width=updates.shape[1],
    )
    neutral = neutral_of(function, x.dtype).expand(x.shape)
    return function(x, overwrite(neutral, labels, totals.at(0, last_step % 2)))
