"""Ops that read a tensor at positions given by another."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require, require_fit
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Tensor,
    arange,
    checked,
    constant,
    coordinates,
    dim,
    dtypes,
    host,
    views,
    where,
)
from wgonnx.tensor.dtypes import INT32, STRING
from wgonnx.tensor.leaves import Constant


def in_range(indices: Tensor, size: Dim) -> Tensor:
    """Indices counted from the front, as int32. One outside the axis makes the run fail."""
    require(dtypes.is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    axis = f"an axis of size {size}, which takes {-size} to {size - 1}"
    narrow = indices.cast(INT32)
    # Stored indices are checked once, here, so that what is made from them can stay constant.
    known = indices.weight.read() if isinstance(indices, Constant) else indices.host
    if known is not None:
        extremes = np.array([known.min(), known.max()]).tolist() if known.size else []
        for index in extremes:
            require_fit(-size <= index < size, f"index {index} is out of range for {axis}")
        from_back = any(index < 0 for index in extremes)
        return where(narrow < 0, narrow + size, narrow) if from_back else narrow
    # With nothing to read, no shader would run to raise the fault.
    require_fit(not dim.same(size, 0) or indices.size == 0, "cannot index an axis of size 0")
    exact = narrow if dtypes.bits(indices.dtype) < 32 else indices
    valid = exact < size
    if dtypes.limits(indices.dtype)[0] < 0:
        valid, narrow = valid & (exact >= -size), where(narrow < 0, narrow + size, narrow)
    return checked(narrow, valid, f"an index is out of range for {axis}", indices)


def moved(move: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """`move(*xs)`, for a function that only picks elements, even if they are strings.

    Strings stay on the host. The device moves their numbers, and the host looks those up.
    """
    if xs[0].dtype != STRING:
        return move(*xs)
    starts = itertools.accumulate((x.size for x in xs), initial=0)
    numbered = [(arange(x.size) + n).reshape(x.shape) for x, n in zip(xs, starts, strict=False)]
    numbers = move(*numbered)

    def look_up(found: NDArray[Any], *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.asarray(np.concatenate([array.ravel() for array in arrays])[found], STRING)]

    tables = [views.under(x, views.Reshape) for x in xs]
    known: list[Any] = [x.host for x in (numbers, *tables)]
    if numbers.constant and all(array is not None for array in known):
        return constant(*look_up(*known))
    return host().apply(look_up, [numbers, *tables], [(STRING, numbers.shape)])[0]


@op(lazy_strings=True)
def Gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    indices = in_range(indices, x.shape[x.axis(axis)])
    return moved(lambda table: table.take(axis, indices), x)


@op(lazy_strings=True)
def GatherElements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    places = element_places(x, indices, axis)
    return moved(lambda table: table.pick(*places), x)


def element_places(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """The coordinates in `x` that indices stand for: their own, but for the one along `axis`."""
    axis = x.axis(axis)
    require(indices.rank == x.rank, f"the indices have {indices.rank} axes, and the data {x.rank}")
    require_fit(
        all(indices.shape[a] <= x.shape[a] for a in range(x.rank) if a != axis),
        f"indices of shape {dim.show(indices.shape)} reach past data of {dim.show(x.shape)}",
    )
    places = coordinates(indices.shape)
    places[axis] = in_range(indices, x.shape[axis])
    return places


@op(lazy_strings=True)
def GatherND(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(
        0 <= batch_dims < min(x.rank, indices.rank),
        f"batch_dims is {batch_dims}, but must be below the rank of both inputs",
    )
    places = tuple_places(x, indices, batch_dims)
    batches, rest = x.shape[:batch_dims], x.shape[batch_dims + len(places) :]
    require_fit(
        all(size in (1, wanted) for size, wanted in zip(batches, indices.shape, strict=False)),
        f"the first {batch_dims} axes of the data and the indices differ",
    )
    grid = coordinates([*batches, *indices.shape[batch_dims:-1], *rest])
    spread = [place.append_axes(len(rest)) for place in places]
    places = [*grid[:batch_dims], *spread, *grid[indices.rank - 1 :]]
    shape = [*indices.shape[:-1], *rest]
    return moved(lambda table: table.pick(*places).expand(shape), x)


def tuple_places(x: Tensor, indices: Tensor, first: int = 0) -> list[Tensor]:
    """Takes apart the last axis of `indices`, which has a coordinate for axes from `first` on."""
    require(indices.rank > 0, "the indices must have at least one axis")
    length = int(indices.shape[-1])
    require_fit(
        first + length <= x.rank,
        f"each index has {length} coordinates, but there are only {x.rank - first} axes to index",
    )
    return [in_range(indices.at(-1, n), x.shape[first + n]) for n in range(length)]
