"""Convolution in any number of dimensions.

Channels come last in memory, so that a kernel reads four at a time. The transposes on either side
are views, and cancel between one convolution and the next. All but the depthwise kind are a
matrix product with a view of the input's windows, so no im2col buffer exists.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wgonnx.errors import require, require_fit
from wgonnx.kernels.gemm import MAX_K
from wgonnx.kernels.integer_dots import (
    Codes,
    codes_of,
    four_of,
    product_of_words,
    signed_words,
    wants_dots,
)
from wgonnx.kernels.layout import contiguous, in_quads, packed
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.winograd import Winograd
from wgonnx.tensor import Dim, Out, Primitive, Target, Tensor, dim, dtypes, launch
from wgonnx.tensor.joins import Pad, require_same_type

MAX_DEPTHWISE_TAPS = 1024
"""A depthwise window with more goes through GEMM, which can split its sums."""
MAX_UNROLLED_TAPS = 9
"""Taps along a window's last axis. The loads of more would not fit a GPU's registers."""


def conv(
    x: Tensor,
    w: Tensor,
    *,
    strides: Sequence[int],
    pads: Sequence[tuple[Dim, Dim]],
    dilations: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """[batch, channels, ...] by [features, channels / groups, ...] to [batch, features, ...]."""
    require_same_type([x, w])
    require(x.rank == w.rank > 2, "the input and the weights must have one rank, of 3 or more")
    require(groups > 0 and w.shape[0] % groups == 0, f"the features do not form {groups} groups")
    wanted = w.shape[1] * groups
    require_fit(x.shape[1] == wanted, f"the input has {x.shape[1]} channels, not {wanted}")
    axes = zip(x.shape[2:], w.shape[2:], strides, pads, dilations, strict=True)
    counts = [(size + sum(pad) - (k - 1) * gap - 1) // step + 1 for size, k, step, pad, gap in axes]
    options = {"strides": tuple(strides), "pads": tuple(pads), "dilations": tuple(dilations)}
    shape = [x.shape[0], w.shape[0], *counts]
    return convolution(shape, x.dtype, x, w, counts=tuple(counts), groups=groups, **options)


@Primitive
def convolution(
    target: Target,
    x: Tensor,
    w: Tensor,
    *,
    counts: tuple[Dim, ...],
    strides: tuple[int, ...],
    pads: tuple[tuple[Dim, Dim], ...],
    dilations: tuple[int, ...],
    groups: int,
) -> Tensor:
    x, pads = _without_explicit_padding(x, pads)
    x, w = x.move(1, -1), w.move(1, -1)
    taps, widths = w.shape[1:-1], [(0, 0), *pads, (0, 0)]
    places, shape = dim.product([x.shape[0], *counts]), [x.shape[0], *counts, w.shape[0]]
    depthwise = groups > 1 and w.shape[-1] == 1 and dim.product(taps) <= MAX_DEPTHWISE_TAPS
    depthwise = depthwise and dtypes.on_device(x.dtype).itemsize == 4

    def windows(x: Tensor) -> Tensor:
        """[batch, counts..., taps..., channels]. The depthwise kernel slides on the last axis."""
        spatial = len(taps) - depthwise
        for axis in reversed(range(spatial)):
            x = x.windows(1 + axis, counts[axis], taps[axis], strides[axis], dilations[axis])
        end = 1 + 2 * spatial
        return x.permute([0, *range(1, end, 2), *range(2, end, 2), *range(end, x.rank)])

    if not depthwise and (codes := _codes(target, x, w, places, groups)):
        image, b = codes
        words = image.codes.pad(widths, four_of(image.zero))
        a = replace(image, codes=_rows(windows(words), places, groups))
        y = product_of_words(target, a, b, b.codes.shape[1], x.dtype)
        return y.swap(0, 1).reshape(shape).move(-1, 1)
    if groups == 1 and not dim.multiple_of(x.shape[-1], 4):
        x, w = in_quads(x).stored(), in_quads(w)
    x = contiguous(x).pad(widths)
    plain = groups == 1 and {*strides, *dilations} == {1} and dtypes.kind(x.dtype) == "f32"
    if plain and dim.same_shape(taps, (3, 3)) and w.constant:
        sizes = [places, x.shape[-1], w.shape[0]]
        method = target.choose("conv3x3", sizes, ["direct", Winograd(4), Winograd(2)])
        if isinstance(method, Winograd):
            return method.convolve(x, w).move(-1, 1)
    if depthwise:
        y = _depthwise(target, windows(x), w, counts, strides[-1], dilations[-1])
    else:
        y = matmul(_rows(windows(x), places, groups), _columns(w, groups)).swap(0, 1)
    return y.reshape(shape).move(-1, 1)


def _without_explicit_padding(
    x: Tensor, pads: tuple[tuple[Dim, Dim], ...]
) -> tuple[Tensor, tuple[tuple[Dim, Dim], ...]]:
    """TensorFlow's uneven padding is exported as a Pad node. It joins the convolution's own."""
    if not (
        isinstance(x, Pad) and x.adds_zeros and dim.same_shape(x.shape[:2], x.source.shape[:2])
    ):
        return x, pads
    axes = zip(pads, x.before[2:], x.source.shape[2:], x.shape[2:], strict=True)
    return x.source, tuple((a + at, b + whole - at - size) for (a, b), at, size, whole in axes)


def _rows(windows: Tensor, places: Dim, groups: int) -> Tensor:
    """[groups, places, taps * channels of a group]."""
    *outer, channels = windows.shape
    grouped = windows.reshape([*outer, groups, channels // groups]).move(-2, 0)
    return grouped.reshape([groups, places, dim.product(grouped.shape[windows.rank // 2 + 1 :])])


def _columns(w: Tensor, groups: int) -> Tensor:
    """[groups, taps * channels of a group, features of a group]."""
    return w.reshape([groups, w.shape[0] // groups, dim.product(w.shape[1:])]).swap(1, 2)


def _codes(
    target: Target, x: Tensor, w: Tensor, places: Dim, groups: int
) -> tuple[Codes, Codes] | None:
    """For integer dot products: the image as words of signed bytes, and the weights as columns."""
    image, weights, channels = codes_of(x), codes_of(w), w.shape[-1]
    if not (image and weights and isinstance(channels, int) and (groups == 1 or channels % 4 == 0)):
        return None
    # Whole quads of words load the quickest, unless they would be mostly padding.
    unit = 16 if groups == 1 and channels > 8 else 4
    channels = -(-channels // unit) * unit
    depth = dim.product(w.shape[1:-1]) * channels
    even = image.is_even_along(range(x.rank)) and weights.is_even_along(range(1, w.rank))
    if not even or depth > MAX_K:
        return None
    if not wants_dots(target, "byte convolution", [places, depth, w.shape[0]]):
        return None
    image = image.with_parameters(lambda part: part.reshape([]))
    padded = image.codes.pad_to(-1, groups * channels, image.zero.cast(image.codes.dtype))
    columns = weights.with_parameters(lambda p: _columns(p, 1 if p.size == 1 else groups))
    return (
        replace(image, codes=signed_words(padded), zero=image.signed_zero),
        replace(columns, codes=_columns(weights.codes.pad_to(-1, channels), groups)),
    )


def _depthwise(
    target: Target, x: Tensor, w: Tensor, counts: Sequence[Dim], stride: int, gap: int
) -> Tensor:
    lines, count = dim.product([x.shape[0], *counts[:-1]]), counts[-1]
    tap_rows, taps, features = dim.product(w.shape[1:-2]), int(w.shape[-2]), w.shape[0]
    run = target.choose("depthwise", [lines, count, features, taps], [4, 2, 1])
    runs = dim.ceil_div(count, run)
    unrolled = next(n for n in range(MAX_UNROLLED_TAPS, 0, -1) if taps % n == 0)
    width, channels = x.shape[-2:]
    x = x.reshape([lines, tap_rows, width, channels]).repeat(-1, features // channels)

    def taps_first(weights: Tensor) -> Tensor:
        return in_quads(weights.reshape([features, tap_rows, taps]).move(0, -1))

    quads = dim.ceil_div(features, 4)
    return launch(
        "depthwise.wgsl",
        items=lines * runs * quads,
        reread=["x"],
        unbaked=["runs", "count", "width", "quads", *["taps"] * (unrolled < taps)],
        work=lines * count * w.size,
        in_range=True,
        x=x,
        w=packed(w, taps_first) if w.constant else taps_first(w).stored(),
        y=Out([lines, count, features], x.dtype),
        element=dtypes.on_device(x.dtype),
        columns=sorted({n * stride + tap * gap for n in range(run) for tap in range(unrolled)}),
        run=run,
        runs=runs,
        count=count,
        width=width,
        quads=quads,
        tap_rows=tap_rows,
        taps=taps,
        unrolled=unrolled,
        stride=stride,
        gap=gap,
    )
