"""Pools: the largest value, the mean or the norm of a sliding window, in any number of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from wgonnx.errors import require, require_fit
from wgonnx.kernels.reduce import mean, reduce, total
from wgonnx.kernels.scatter import overwrite
from wgonnx.kernels.taps import fold_taps
from wgonnx.ops.attributes import Dims, Ints
from wgonnx.ops.registry import op
from wgonnx.ops.windows import Window, any_image
from wgonnx.tensor import (
    Dim,
    Function,
    Tensor,
    arange,
    checked,
    constant,
    coordinates,
    dim,
    dtypes,
    full,
    functions,
    maths,
    where,
)
from wgonnx.tensor.dtypes import FLOAT32, INT32, INT64
from wgonnx.text import shape_text


@op
def MaxPool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    outputs: int = 1,
) -> tuple[Tensor, ...]:
    window = _window(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    lowest = -math.inf if dtypes.is_float(x.dtype) else dtypes.limits(x.dtype)[0]
    patches = _patches(x, window, lowest)
    y = _folded(patches, functions.maximum)
    if outputs == 1:
        return (y,)

    nowhere = dtypes.limits(INT32)[1]
    places = _patches(arange(x.size).reshape(x.shape), window, nowhere)
    peaks = y.move(1, -1).reshape([*patches.shape[: x.rank - 1], *[1] * (x.rank - 2), x.shape[1]])
    first = _folded(where(patches < peaks, nowhere, places), functions.minimum)
    if storage_order:
        numbers = arange(x.size).reshape([*x.shape[:2], *reversed(x.shape[2:])])
        first = numbers.permute([0, 1, *reversed(_spatial(x))]).flatten().take(0, first)
    return y, first.cast(INT64)


@op
def AveragePool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _window(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    count = constant(1, INT32)
    for axis, place in enumerate(coordinates(window.counts)):
        size, (before, after) = x.shape[2 + axis], window.pads[axis]
        low, high = (0, before + size + after) if count_include_pad else (before, before + size)
        count = count * _taps_within(window, axis, place, low, high)
    sums = _folded(_patches(x, window, 0), functions.add)
    return functions.divide_by(functions.maximum(count, 1).cast(FLOAT32), sums)


@op
def LpPool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: float = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _window(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    sums = _folded(_powers(_patches(x, window, 0), p), functions.add)
    return maths.power(sums, 1 / p).cast(x.dtype)


@op
def GlobalMaxPool(x: Tensor) -> Tensor:
    return reduce(x, functions.maximum, _spatial(x), keep=True)


@op
def GlobalAveragePool(x: Tensor) -> Tensor:
    return mean(x, _spatial(x), keep=True)


@op
def GlobalLpPool(x: Tensor, *, p: float = 2) -> Tensor:
    return maths.power(total(_powers(x, p), _spatial(x), keep=True), 1 / p).cast(x.dtype)


@op
def MaxUnpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Dims | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = Window.over(any_image(x), kernel_shape, strides=strides, pads=pads)
    require_fit(indices.shape == x.shape, "the indices must have the shape of the input")
    extent = (
        window.covered(axis, size) - sum(window.pads[axis]) for axis, size in enumerate(x.shape[2:])
    )
    shape = output_shape or (*x.shape[:2], *extent)
    require_fit(
        len(shape) == x.rank and all(size >= 0 for size in shape),
        f"cannot unpool to {shape_text(shape)}",
    )
    size = dim.product(shape)
    slots = checked(indices, (indices >= 0) & (indices < size), "an index lies outside the output")
    zeros = full([size, 1], 0, x.dtype)
    return overwrite(zeros, slots.cast(INT32).flatten(), x.reshape([x.size, 1])).reshape(shape)


def _spatial(x: Tensor) -> range:
    return range(2, x.rank)


def _powers(x: Tensor, p: float) -> Tensor:
    require(p > 0, f"p is {p}, but must be positive")
    return maths.power(functions.absolute(x.widened()), p)


def _window(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str,
    strides: Sequence[int] | None,
    pads: Sequence[int] | None,
    dilations: Sequence[int] | None,
    ceil_mode: int,
) -> Window:
    require_fit(all(size > 0 for size in x.shape[2:]), "cannot pool an empty image")
    window = Window.over(
        x.shape[2:],
        kernel,
        auto_pad=auto_pad,
        strides=strides,
        pads=pads,
        dilations=dilations,
        ceil_mode=ceil_mode,
    )
    if ceil_mode or auto_pad.startswith("SAME"):
        return window
    counts = (_places(window, axis, size) for axis, size in enumerate(x.shape[2:]))
    return replace(window, counts=tuple(counts))


def _places(window: Window, axis: int, size: Dim) -> Dim:
    """A window that overhangs the whole image by less than a stride still takes one place.

    Both ONNX's shape inference and ONNX Runtime count it so.
    """
    count, padding = window.counts[axis], sum(window.pads[axis])
    if window.strides[axis] == 1 or window.covered(axis, 1) <= 1 + padding:
        return count
    too_small = window.covered(axis, 0) - padding
    return dim.maximum(count, 1 if too_small < 1 else dim.minimum(size - too_small, 1))


def _patches(x: Tensor, window: Window, fill: float) -> Tensor:
    """A view of each window's elements: [batch, *places, *taps, channel]."""
    axes = range(x.rank - 2)
    widths = [
        (
            before,
            dim.maximum(
                after, window.covered(axis, window.counts[axis]) - before - x.shape[2 + axis]
            ),
        )
        for axis, (before, after) in enumerate(window.pads)
    ]
    x = x.move(1, -1).pad([(0, 0), *widths, (0, 0)], fill)
    for axis in reversed(axes):
        steps = window.strides[axis], window.dilations[axis]
        x = x.windows(1 + axis, window.counts[axis], window.kernel[axis], *steps)
    return x.permute([0, *(1 + 2 * axis for axis in axes), *(2 + 2 * axis for axis in axes), -1])


def _folded(patches: Tensor, function: Function) -> Tensor:
    taps = range(patches.rank // 2, patches.rank - 1)
    return fold_taps(patches, function, taps).move(-1, 1)


def _taps_within(window: Window, axis: int, place: Tensor, low: Dim, high: Dim) -> Tensor | int:
    """For each place of the window along an axis, how many taps lie from `low` up to `high`."""
    taps, gap = window.kernel[axis], window.dilations[axis]
    overhang = dim.maximum(window.covered(axis, window.counts[axis]) - high, 0)
    if dim.same(low, 0) and dim.same(overhang, 0):
        return taps
    start = place * window.strides[axis]
    first, end = ((bound + gap - 1 - start) / gap for bound in (low, high))
    return functions.minimum(end, taps) - functions.maximum(first, 0)
