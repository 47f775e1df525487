"""Ops that read a tensor at positions given by another."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.ops.checks import in_range
from wgonnx.ops.registry import op
from wgonnx.ops.string_views import moved
from wgonnx.tensor import Tensor, coordinates
from wgonnx.text import shape_text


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
        f"indices of shape {shape_text(indices.shape)} reach past data of {shape_text(x.shape)}",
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
