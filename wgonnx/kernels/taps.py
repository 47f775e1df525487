"""Short reductions around each position of an image: the one kernel behind pools and filters.

The caller describes the neighbourhoods as a lazy tensor, with `windows` or `take`. They are never
stored, since fusion turns them into the index arithmetic of this kernel's loads.
"""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.kernels.reduce import BUSY_LANES, MAX_PER_LANE, combining, reduce
from wgonnx.tensor import Function, Out, Tensor, dim, dtypes, functions, launch

MANY_TAPS = 128
"""Lanes share a larger window, as in a reduction, unless there are positions enough for all."""


def fold_taps(x: Tensor, function: Function, axes: Sequence[int]) -> Tensor:
    """Fold these axes away. The last axis is kept, and should be the one that runs along memory."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    taps = dim.product(x.shape[axis] for axis in axes)
    positions, channels = dim.product(shape[:-1]), shape[-1]
    quads = dim.ceil_div(channels, 4)
    fits = (
        not dim.same(taps, 1) and taps <= MAX_PER_LANE and dtypes.on_device(x.dtype).itemsize == 4
    )
    too_serial = dim.hint(taps) > MANY_TAPS and dim.hint(positions * quads) < BUSY_LANES["gpu"]
    if not fits or too_serial:
        return reduce(x, function, axes)
    y = launch(
        "spatial/taps.wgsl",
        items=positions * quads,
        work=x.size,
        shareable=["quads"],
        x=x.permute([*kept[:-1], *axes, kept[-1]]).reshape([positions, taps, channels]),
        y=Out([positions, channels], x.dtype),
        element=x.dtype,
        combine=combining(function, x.dtype),
        taps=taps,
        quads=quads,
    )
    return y.reshape(shape)


def filter_axis(x: Tensor, axis: int, sources: Tensor, weights: Tensor | None = None) -> Tensor:
    """Along an axis, position i becomes the sum over t of `weights[i, t] * x[sources[i, t]]`."""
    if axis == x.rank - 1:
        return filter_axis(x.unsqueeze(-1), axis, sources, weights).squeeze(-1)
    taps = x.take(axis, sources)
    if weights is not None:
        taps = taps * weights.append_axes(x.rank - axis - 1)
    return fold_taps(taps, functions.add, [axis + 1])
