"""Resize and Upsample: what size each axis gets, and where its elements lie in the source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.kernels.resample import ROUNDINGS, Filter, Ruler, interpolate, nearest
from wgonnx.ops.attributes import Dims, Floats, Ints
from wgonnx.ops.checks import distinct_axes
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, dim, dtypes, functions, where
from wgonnx.tensor.queries import floats_of
from wgonnx.text import shape_text

Ratio: TypeAlias = tuple[Dim, Dim]
Span: TypeAlias = tuple[Fraction, Fraction]

FRACTION_BITS = 24
"""Scales and crops become fractions with denominators of at most so many bits, as float32 has."""
_CROP = "tf_crop_and_resize"
_WHOLE = (Fraction(0), Fraction(1))


@op(since=11)
def Resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Floats = (),
    sizes: Dims = (),
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """Limits: new values of `scales` or `roi` make a new plan; new `sizes` do not."""
    transformation = coordinate_transformation_mode
    require(mode in ("nearest", "linear", "cubic"), f"unknown mode {mode!r}")
    require(nearest_mode in ROUNDINGS, f"unknown nearest_mode {nearest_mode!r}")
    resized = distinct_axes(x, axes or None)
    lengths = [x.shape[axis] for axis in resized]
    counts, ratios = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    spans = _spans(roi if transformation == _CROP else None, len(resized))
    kind = Filter(cubic_coeff_a if mode == "cubic" else None, antialias != 0, exclude_outside != 0)

    y = x if mode == "nearest" else x.widened()
    cropped = []
    for axis, length, count, ratio, span in zip(
        resized, lengths, counts, ratios, spans, strict=True
    ):
        if dim.same(*ratio) and span == _WHOLE:
            continue
        if count == 0:
            y = y.slice(axis, 0, 0)
            continue
        require_fit(length > 0, f"cannot resize the empty axis {axis} to {count}")
        ruler = Ruler(axis, count, *_line(transformation, length, count, ratio, span))
        y = (
            nearest(y, ruler, nearest_mode)
            if mode == "nearest"
            else interpolate(y, ruler, kind, ratio)
        )
        if min(span) < 0 or max(span) > 1:
            cropped.append(ruler)
    for ruler in cropped:
        positions = ruler.numerators().append_axes(x.rank - ruler.axis - 1)
        inside = (positions >= 0) & (positions <= (x.shape[ruler.axis] - 1) * ruler.unit)
        y = where(inside, y, extrapolation_value)
    return _narrowed(y, x.dtype)


@op(name="Resize")
@op
def Upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    """Also the first Resize, which rounds up along the axes that it shrinks."""
    mode = "linear" if mode == "bilinear" else mode
    require(len(scales) == x.rank, f"got {len(scales)} scales for {x.rank} axes")
    for axis, scale in enumerate(scales):
        x = Resize(
            x,
            scales=(scale,),
            axes=(axis,),
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x


def _narrowed(x: Tensor, dtype: dtypes.DType) -> Tensor:
    """The nearest values of this type."""
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        x = functions.clamp(functions.round_even(x), *dtypes.limits(dtype))
    return x.cast(dtype)


def _targets(
    lengths: Sequence[Dim], scales: Sequence[float], sizes: Sequence[Dim], policy: str
) -> tuple[list[Dim], list[Ratio]]:
    """The new length of each axis, and its scale."""
    require(bool(scales) != bool(sizes), "it needs either scales or sizes")
    given = len(scales or sizes)
    require(given == len(lengths), f"got {given} scales or sizes for {len(lengths)} axes")
    if scales:
        require(all(0 < s < math.inf for s in scales), f"scales {list(scales)} must be positive")
        ratios: list[Ratio] = [_simplest(scale).as_integer_ratio() for scale in scales]
        return [n * p // q for n, (p, q) in zip(lengths, ratios, strict=True)], ratios
    require_fit(all(size >= 0 for size in sizes), f"sizes {shape_text(sizes)} must not be negative")
    ratios = list(map(_reduced, sizes, lengths))
    if policy == "stretch":
        return list(sizes), ratios
    require(policy in ("not_larger", "not_smaller"), f"unknown keep_aspect_ratio_policy {policy!r}")
    require_fit(all(length > 0 for length in lengths), "an empty tensor has no aspect ratio")
    p, q = ratios[0]
    for other_p, other_q in ratios[1:]:
        if (other_p * q < p * other_q) == (policy == "not_larger"):
            p, q = other_p, other_q
    return [(2 * n * p + q) // (2 * q) for n in lengths], [(p, q)] * len(lengths)


def _reduced(count: Dim, length: Dim) -> Ratio:
    """Exporters spell a scale of 2 as the size `2 * height`, which should cost no more."""
    times = dim.hint(count) // max(dim.hint(length), 1)
    return (times, 1) if times and dim.same(count, length * times) else (count, length)


def _simplest(value: float) -> Fraction:
    """The fraction that a float32 stands for: 7/10, where the bits say 0.699999988."""
    for bits in range(FRACTION_BITS + 1):
        fraction = Fraction(value).limit_denominator(1 << bits)
        if np.float32(fraction) == np.float32(value):
            break
    return fraction


def _spans(roi: Tensor | None, count: int) -> list[Span]:
    if roi is None or roi.size == 0:
        return [_WHOLE] * count
    ends = floats_of(roi)
    require(len(ends) == 2 * count, f"roi has {len(ends)} values, but needs {2 * count}")
    require(all(map(math.isfinite, ends)), f"roi {ends} is not finite")
    return [(_simplest(ends[n]), _simplest(ends[count + n])) for n in range(count)]


def _line(mode: str, length: Dim, count: Dim, ratio: Ratio, span: Span) -> tuple[Dim, Dim, Dim]:
    """The start, step and unit of a `Ruler`."""
    p, q = ratio
    match mode:
        case "pytorch_half_pixel" | "align_corners" if count == 1:
            return 0, 0, 1
        case "half_pixel" | "pytorch_half_pixel":
            return q - p, 2 * q, 2 * p
        case "half_pixel_symmetric":
            return (1 - count) * q + (length - 1) * p, 2 * q, 2 * p
        case "tf_half_pixel_for_nn":
            return q, 2 * q, 2 * p
        case "asymmetric":
            return 0, q, p
        case "align_corners":
            return 0, length - 1, count - 1
    require(mode == _CROP, f"unknown coordinate_transformation_mode {mode!r}")
    unit = min(math.lcm(*(end.denominator for end in span)), 1 << FRACTION_BITS)
    first, last = (round(end * unit) * (length - 1) for end in span)
    if count == 1:
        return first + last, 0, 2 * unit
    return first * (count - 1), last - first, unit * (count - 1)
