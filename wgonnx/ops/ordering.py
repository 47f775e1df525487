"""Ops that put values in order, or find the greatest."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require_fit
from wgonnx.kernels.scan import find_true, tally
from wgonnx.kernels.sort import (
    LAST_KEY,
    along_rows,
    argsort,
    inverted,
    least,
    runs_of_equals,
    sort_keys,
)
from wgonnx.ops.attributes import Size
from wgonnx.ops.registry import op
from wgonnx.ops.string_views import moved
from wgonnx.tensor import Tensor, arange, dim, dtypes, resolver, views, where
from wgonnx.tensor.dtypes import INT32, INT64, STRING


def _as_rows(x: Tensor, axis: int) -> Tensor:
    """A matrix with a row for each line of `x` along the axis."""
    lines = x.move(axis, -1)
    return lines.reshape([dim.product(lines.shape[:-1]), lines.shape[-1]])


def _from_rows(rows: Tensor, x: Tensor, axis: int) -> Tensor:
    """Undoes `_as_rows(x, axis)`, for rows of any length."""
    return rows.reshape([*x.move(axis, -1).shape[:-1], rows.shape[1]]).move(-1, axis)


def _arg_extreme(name: str, *, greatest: bool) -> None:
    @op(name=name)
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        rows = _as_rows(x, axis)
        require_fit(rows.shape[1] > 0 or rows.shape[0] == 0, f"axis {axis} is empty")
        keys = sort_keys(rows, descending=greatest)
        if dtypes.is_float(x.dtype) and not greatest:
            # NaN wins either way, as in NumPy.
            keys = where(keys.slice(-1, 0, 1).equal(LAST_KEY), 0, keys)
        places = least(keys, last=bool(select_last_index)).cast(INT64)
        y = _from_rows(places.unsqueeze(1), x, axis)
        return y if keepdims else y.squeeze(axis)


_arg_extreme("ArgMax", greatest=True)
_arg_extreme("ArgMin", greatest=False)


@op(since=13)
def Hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    rows = _as_rows(x, axis)
    if x.size == 0:
        return x
    first = least(sort_keys(rows, descending=True))
    return _from_rows(first.unsqueeze(1).equal(arange(rows.shape[1])).cast(x.dtype), x, axis)


@op(name="Hardmax")
def flat_hardmax(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = x.axis(axis)
    return Hardmax(x.reshape([*x.shape[:axis], dim.product(x.shape[axis:])])).reshape(x.shape)


@op
def TopK(
    x: Tensor, k: Size, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    rows = _as_rows(x, axis)
    require_fit(0 <= k <= rows.shape[1], f"k is {k}, but the axis has {rows.shape[1]} elements")
    places = argsort(sort_keys(rows, descending=bool(largest)), k)
    return _from_rows(along_rows(rows, places), x, axis), _from_rows(places.cast(INT64), x, axis)


@op(lazy_strings=True)
def Unique(
    x: Tensor, *, axis: int | None = None, sorted: int = 1
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if axis is None:
        x, axis = x.flatten(), 0
    keys = sort_keys(_comparable(x).move(axis, 0))
    length = keys.shape[0]
    order, is_new = runs_of_equals(keys.reshape([length, dim.product(keys.shape[1:])]))
    starts, (order, ranks) = find_true(is_new, order, tally(is_new))
    firsts = order.take(0, starts)
    counts = starts.pad([(-1, 1)], length) - starts if starts.size != 0 else starts
    inverse = ranks.take(0, inverted(order)) - 1
    if not sorted:
        arrival = argsort(sort_keys(firsts.unsqueeze(0))).flatten()
        firsts, counts = firsts.take(0, arrival), counts.take(0, arrival)
        inverse = inverted(arrival).take(0, inverse)
    values = moved(lambda table: table.take(axis, firsts), x)
    return values, firsts.cast(INT64), inverse.cast(INT64), counts.cast(INT64)


def _comparable(x: Tensor) -> Tensor:
    """`x`, or for strings their ranks in alphabetical order."""

    def ranks(strings: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.unique(strings, return_inverse=True)[1].reshape(strings.shape)]

    if x.dtype != STRING:
        return x
    strings = views.under(x, views.Reshape)
    return resolver().apply(ranks, [strings], [(INT32, strings.shape)])[0].reshape(x.shape)
