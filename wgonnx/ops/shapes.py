"""Ops that make, measure or rearrange tensors without touching their values."""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.errors import require, require_fit
from wgonnx.model import MAX_ELEMENTS, Weight
from wgonnx.ops.attributes import Dims, Ints
from wgonnx.ops.checks import distinct_axes
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Tensor,
    Value,
    broadcast_shapes,
    concat,
    constant,
    dim,
    dtypes,
    leaves,
    sizes,
)


@op(name="Constant")
def constant_node(
    *,
    value: Weight | None = None,
    sparse_value: Weight | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    if weight := value or sparse_value:
        return leaves.Constant(weight)
    forms = (
        (dtypes.FLOAT32, value_float, value_floats),
        (dtypes.INT64, value_int, value_ints),
        (dtypes.STRING, value_string, value_strings),
    )
    given = [constant(v, dtype) for dtype, *values in forms for v in values if v is not None]
    require(len(given) == 1, f"it must have one value, but has {len(given)}")
    return given[0]


@op
def ConstantOfShape(shape: Dims, *, value: Weight | None = None) -> Tensor:
    scalar = constant(0, dtypes.FLOAT32) if value is None else leaves.Constant(value).reshape([])
    return scalar.expand(shape)


@op(lazy_strings=True)
@op(name="MemcpyFromHost", lazy_strings=True)  # In files that ONNX Runtime saves for a GPU.
@op(name="MemcpyToHost", lazy_strings=True)
def Identity(x: Value = None) -> Value:
    return x


@op(lazy_strings=True)
def Shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes(x.shape[start:end])


@op(lazy_strings=True)
def Size(x: Tensor) -> Tensor:
    return sizes(x.size)


@op(moves_strings="first")
def Reshape(x: Tensor, shape: Dims, *, allowzero: int = 0) -> Tensor:
    wanted = list(shape)
    for axis, size in enumerate(shape):
        copies = axis < x.rank and not dim.same(size, x.shape[axis])
        if copies and not allowzero and size == 0:
            wanted[axis] = x.shape[axis]
        elif size == -1:
            wanted[axis] = -1
    return x.reshape(wanted)


@op(moves_strings="first")
def Flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return x.reshape([dim.product(x.shape[:axis]), dim.product(x.shape[axis:])])


@op(moves_strings="first")
def Squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if not axes:
        return x.reshape(size for size in x.shape if size != 1)
    dropped = {x.axis(axis) for axis in axes}
    require_fit(all(x.shape[a] == 1 for a in dropped), f"axes {list(axes)} are not all of size 1")
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


@op(moves_strings="first")
def Unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    added = {x.axis(axis, extra=len(axes)) for axis in axes}
    require(len(added) == len(axes), f"axes {list(axes)} name one axis twice")
    old = iter(x.shape)
    return x.reshape(1 if axis in added else next(old) for axis in range(x.rank + len(axes)))


@op(moves_strings="first")
def Transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.permute(reversed(range(x.rank)) if perm is None else perm)


@op(moves_strings="first")
def Expand(x: Tensor, shape: Dims) -> Tensor:
    return x.expand(broadcast_shapes(x.shape, shape))


@op(moves_strings="all")
def Concat(*parts: Tensor, axis: int = 1) -> Tensor:
    return concat(parts, axis)


@op(moves_strings="first")
def Slice(
    x: Tensor, starts: Dims, ends: Dims, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    lengths = {len(starts), len(ends), len(axes), len(steps)}
    require(len(lengths) == 1, "starts, ends, axes and steps must be of one length")
    require(0 not in steps, "a step is 0")
    for axis, start, end, step in zip(distinct_axes(x, axes), starts, ends, steps, strict=True):
        size = x.shape[axis]
        if step > 0:
            start, end = _clamped(start, size, 0, size), _clamped(end, size, 0, size)
        else:
            start, end = _clamped(start, size, 0, size - 1), _clamped(end, size, -1, size - 1)
        count = dim.maximum(dim.ceil_div((end - start) * (1 if step > 0 else -1), abs(step)), 0)
        x = x.slice(axis, start, count, step if abs(step) <= MAX_ELEMENTS else 1)
    return x


def _clamped(position: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    # No size reaches these, which exporters write for "to the end".
    if isinstance(position, int) and abs(position) >= MAX_ELEMENTS:
        return high if position > 0 else dim.minimum(low, high)
    return dim.minimum(dim.maximum(position + size if position < 0 else position, low), high)
