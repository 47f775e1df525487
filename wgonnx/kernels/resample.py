"""Resampling along axes, by the nearest element or through a linear or cubic filter.

Source positions are ratios of integers. A float32 division is not exact on a GPU, and would pick
the wrong neighbour wherever a position falls on a border.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from wgonnx.kernels.layout import is_contiguous
from wgonnx.kernels.reduce import total
from wgonnx.kernels.taps import filter_axis
from wgonnx.tensor import Dim, Primitive, Target, Tensor, arange, dim, functions, sizes, where
from wgonnx.tensor.dtypes import INT32, INT64

ROUNDINGS: dict[str, Callable[[Dim], Dim]] = {
    "floor": lambda unit: 0,
    "ceil": lambda unit: unit - 1,
    "round_prefer_floor": lambda unit: (unit - 1) // 2,
    "round_prefer_ceil": lambda unit: unit // 2,
}
"""What to add to a count of `1 / unit`s, so that rounding down rounds in this way."""


@dataclass(frozen=True)
class Ruler:
    """Along `axis`, output i of `count` lies at `(start + i * step) / unit` in the source."""

    axis: int
    count: Dim
    start: Dim
    step: Dim
    unit: Dim

    def numerators(self) -> Tensor:
        return arange(self.count).cast(INT64) * self.step + self.start


@dataclass(frozen=True)
class Filter:
    """A triangle, or with `cubic` the kernel of Keys (1981) with that coefficient."""

    cubic: float | None = None
    antialias: bool = False
    exclude_outside: bool = False

    def weights(self, distance: Tensor) -> Tensor:
        if (a := self.cubic) is None:
            return functions.maximum(1 - distance, 0)
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = a * (distance - 1) * (distance - 2) * (distance - 2)
        return where(distance < 1, near, where(distance < 2, far, 0))


def nearest(x: Tensor, ruler: Ruler, rounding: str) -> Tensor:
    axis, size = ruler.axis, x.shape[ruler.axis]
    nudge = ROUNDINGS[rounding](ruler.unit)
    if times := _repeats(ruler, size, nudge):
        return x.repeat(axis, times)
    positions = functions.clamp((ruler.numerators() + nudge) / ruler.unit, 0, size - 1)
    return x.take(axis, positions.cast(INT32).stored())


def _repeats(ruler: Ruler, size: Dim, nudge: Dim) -> int | None:
    """How many times each element is repeated, if that is all that happens."""
    start, step, unit = ruler.start + nudge, ruler.step, ruler.unit
    if not dim.is_fixed([start, step, unit]) or step <= 0 or unit % step:
        return None
    times = int(unit // step)
    return times if 0 <= start < step and dim.same(ruler.count, size * times) else None


def interpolate(x: Tensor, ruler: Ruler, kind: Filter, scale: tuple[Dim, Dim]) -> Tensor:
    """Filter float32 or float64 along one axis, which grows by the ratio `scale`."""
    size = x.shape[ruler.axis]
    # Antialiasing widens the filter by as much as the axis shrinks.
    narrow, wide = (scale[0], dim.maximum(*scale)) if kind.antialias else (1, 1)
    reach = dim.ceil_div(wide * (1 if kind.cubic is None else 2), narrow)

    numerators = ruler.numerators().unsqueeze(1)
    floors = (numerators - where(numerators < 0, sizes(ruler.unit - 1), 0)) / ruler.unit
    fractions = (numerators - floors * ruler.unit).cast(x.dtype) / ruler.unit
    offsets = arange(2 * reach) + (1 - reach)
    sources = floors.cast(INT32) + offsets

    distances = functions.absolute(offsets.cast(x.dtype) - fractions)
    weights = kind.weights(distances * narrow / wide if kind.antialias else distances)
    if kind.exclude_outside:
        weights = where((sources >= 0) & (sources < size), weights, 0)
    if kind.antialias or kind.exclude_outside:
        weights = weights / total(weights, [1], keep=True)

    shape = [*x.shape[: ruler.axis], ruler.count, *x.shape[ruler.axis + 1 :]]
    sources = functions.clamp(sources, 0, size - 1)
    return _filtered(shape, x.dtype, x, sources.stored(), weights.stored(), axis=ruler.axis)


@Primitive
def _filtered(_: Target, x: Tensor, sources: Tensor, weights: Tensor, *, axis: int) -> Tensor:
    """Keeps channels last where a convolution left them so."""
    if axis > 1 and is_contiguous(x.move(1, -1)):
        return filter_axis(x.move(1, -1), axis - 1, sources, weights).move(-1, 1)
    return filter_axis(x, axis, sources, weights)
