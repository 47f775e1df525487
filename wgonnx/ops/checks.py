"""Checks of inputs and attributes that ops of many families share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.tensor import Dim, Tensor, checked, dim, dtypes, where
from wgonnx.tensor.dtypes import INT32
from wgonnx.tensor.leaves import Constant
from wgonnx.text import shape_text


def require_shape(x: Tensor, name: str, shape: Sequence[Dim]) -> None:
    fault = f"{name} must have the shape {shape_text(shape)}, not {shape_text(x.shape)}"
    require_fit(x.shape == tuple(shape), fault)


def require_rank(x: Tensor | None, name: str, rank: int) -> None:
    if x is not None:
        require(x.rank == rank, f"{name} must have {rank} axes, not shape {shape_text(x.shape)}")


def require_floats(*tensors: Tensor | None) -> None:
    for x in tensors:
        if x is not None:
            require(dtypes.is_float(x.dtype), f"it takes floats, not {dtypes.name(x.dtype)}")


def scalar(x: Tensor, name: str) -> Tensor:
    require_fit(x.size == 1, f"{name} must be one value, but has shape {shape_text(x.shape)}")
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
    require(
        fits, f"{shape_text(values.shape)} is not one value per channel of {shape_text(x.shape)}"
    )
    return values.append_axes(x.rank - 2)


def in_range(indices: Tensor, size: Dim) -> Tensor:
    """Indices counted from the front, as int32. One outside the axis makes the run fail."""
    require(dtypes.is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    axis = f"an axis of size {size}, which takes {-size} to {size - 1}"
    narrow = indices.cast(INT32)
    # Stored indices are checked once, here, so that what is made from them can stay constant.
    known = indices.weight.read() if isinstance(indices, Constant) else indices.elements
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
