"""Ops that read a tensor at positions given by another."""

from __future__ import annotations

from wgonnx.errors import require
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, checked, dtypes, where


def in_range(indices: Tensor, size: Dim) -> Tensor:
    """Indices counted from the front. One that lies outside the axis makes the run fail."""
    require(dtypes.is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    fault = f"an index is out of range for an axis of size {size}"
    indices = where(indices < 0, indices + size, indices)
    return checked(indices, (indices >= 0) & (indices < size), fault)


@op
def Gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.take(axis, in_range(indices, x.shape[x.axis(axis)]))
