"""Checks of inputs and attributes that ops of many families share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from wgonnx.errors import require, require_fit
from wgonnx.tensor import Dim, Tensor, dim


def require_shape(x: Tensor, name: str, shape: Sequence[Dim]) -> None:
    fault = f"{name} must have the shape {dim.show(shape)}, not {dim.show(x.shape)}"
    require_fit(x.shape == tuple(shape), fault)


def scalar(x: Tensor, name: str) -> Tensor:
    require_fit(x.size == 1, f"{name} must be one value, but has shape {dim.show(x.shape)}")
    return x.reshape([])


def distinct_axes(x: Tensor, axes: Iterable[int] | None) -> list[int]:
    """These axes counted from the front, or else all of them."""
    given = list(range(x.rank) if axes is None else axes)
    found = [x.axis(axis) for axis in given]
    require(len(set(found)) == len(found), f"axes {given} name one axis twice")
    return found


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """A vector with an entry for each channel of `x`, shaped to broadcast along the others."""
    fits = values.rank == 1 and x.rank > 1 and values.shape[0] == x.shape[1]
    require(fits, f"{dim.show(values.shape)} is not one value per channel of {dim.show(x.shape)}")
    return values.append_axes(x.rank - 2)
