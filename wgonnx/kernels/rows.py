"""Kernels that take a statistic of each row and then rescale the row: softmax and normalisation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from wgonnx.errors import require
from wgonnx.kernels.defaults import defaults_for
from wgonnx.kernels.layout import is_contiguous
from wgonnx.kernels.reduce import mean, reduce, total
from wgonnx.tensor import (
    Out,
    Primitive,
    Target,
    Tensor,
    dim,
    dtypes,
    functions,
    launch,
    maths,
    views,
    where,
)
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.launches import LANES, Launch, Result
from wgonnx.tensor.leaves import Hole

MAX_WIDTH = 1 << 17
"""One workgroup would take too long over a wider row, so that is left to staged reductions."""
MAX_PER_LANE = 4096
"""Elements of a row that one lane takes."""
MAX_NORM_STEPS = 8
"""How far back from a product to look for a normalisation."""


@dataclass(frozen=True)
class Team:
    """The lanes that share a row, and whether they pool their sums with subgroup operations."""

    lanes: int
    subgroups: bool = False


@dataclass(frozen=True)
class Norm:
    centre: bool
    epsilon: float


def softmax(x: Tensor, axes: Iterable[int], *, logarithm: bool = False) -> Tensor:
    return softmax_rows(x.shape, x.dtype, x, axes=_axes(x, axes), logarithm=logarithm)


def normalise(x: Tensor, axes: Iterable[int], epsilon: float, *, centre: bool) -> Tensor:
    """`x / sqrt(mean(x*x) + epsilon)` over these axes; with `centre`, of `x - mean(x)`."""
    options: dict[str, Any] = {"epsilon": float(epsilon), "centre": centre}
    return normalised_rows(x.shape, x.dtype, x, axes=_axes(x, axes), **options)


def _axes(x: Tensor, axes: Iterable[int]) -> tuple[int, ...]:
    require(dtypes.is_float(x.dtype), f"it takes floats, not {x.dtype}")
    return tuple(sorted({x.axis(axis) for axis in axes}))


@Primitive
def softmax_rows(target: Target, x: Tensor, *, axes: tuple[int, ...], logarithm: bool) -> Tensor:
    if _fits(x, axes):
        return _on_rows(target, "softmax.wgsl", x, axes, logarithm=logarithm)
    shifted = x - reduce(x, functions.maximum, axes, keep=True)
    if logarithm and x.dtype == dtypes.FLOAT64:
        # As the kernel does: adding the peak's 1 to the others would lose their last digits.
        is_peak = shifted.equal(0)
        others = total(where(is_peak, 0, functions.exp(shifted)), axes, keep=True)
        return shifted - maths.log1p(others + (total(is_peak.cast(x.dtype), axes, keep=True) - 1))
    whole = total(functions.exp(shifted), axes, keep=True)
    return shifted - functions.log(whole) if logarithm else functions.exp(shifted) / whole


@Primitive
def normalised_rows(
    target: Target, x: Tensor, *, axes: tuple[int, ...], epsilon: float, centre: bool
) -> Tensor:
    if _fits(x, axes):
        return _on_rows(target, "normalise.wgsl", x, axes, epsilon=epsilon, centre=centre)
    wide = x.widened()
    if centre:
        wide -= mean(wide, axes, keep=True)
    return (wide / functions.sqrt(mean(wide * wide, axes, keep=True) + epsilon)).cast(x.dtype)


def normalised_in_place(a: Tensor) -> tuple[Tensor, Tensor, Norm] | None:
    """Takes apart a lowered normalisation of rows, with at most a gain and a bias after it.

    Returns what was normalised, `a` with a `Hole` in the place of the norm, and the kind of norm.
    """
    width = a.shape[-1]

    def traced(x: Tensor, weights: int, steps: int) -> tuple[Launch, Tensor] | None:
        if isinstance(x, Result) and x.launch.kernel.template == "normalise.wgsl":
            return (x.launch, Hole(x.shape, x.dtype)) if dim.same(x.shape[-1], width) else None
        varying = [source for source in x.sources if not source.constant]
        weights -= len(x.sources) - 1
        if not isinstance(x, Map | views.Reshape) or len(varying) != 1 or min(weights, steps) < 0:
            return None
        if found := traced(varying[0], weights, steps - 1):
            return found[0], x.rebuilt([s if s.constant else found[1] for s in x.sources])
        return None

    if not (found := traced(a, 2, MAX_NORM_STEPS)):
        return None
    norm, tied = found
    options = dict(norm.kernel.parameters)
    return norm.sources[0], tied, Norm(options["centre"], options["epsilon"])


def _fits(x: Tensor, axes: tuple[int, ...]) -> bool:
    return x.dtype != dtypes.FLOAT64 and dim.product(x.shape[axis] for axis in axes) <= MAX_WIDTH


def _on_rows(
    target: Target, template: str, x: Tensor, axes: tuple[int, ...], **options: Any
) -> Tensor:
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = x.permute(order)
    width = dim.product(x.shape[axis] for axis in axes)
    rows = dim.product(moved.shape[: x.rank - len(axes)])
    matrix = moved.reshape([rows, width])
    by_fours = dim.multiple_of(width, 4)
    team = target.choose("rows", matrix.shape, _teams(target, matrix))
    lanes = max(team.lanes, 8 if target.family == "cpu" else LANES)
    y = launch(
        template,
        workgroups=dim.ceil_div(rows, lanes // team.lanes),
        lanes=lanes,
        work=3 * x.size,
        unbaked=["rows"],
        shareable=["width", "count"],
        in_range=True,
        summed=["x"],
        x=matrix,
        y=Out(matrix.shape, x.dtype),
        rows=rows,
        width=width,
        by_fours=by_fours,
        count=width // 4 if by_fours else width,
        team=team,
        **options,
    )
    return y.reshape(moved.shape).permute(order.index(axis) for axis in range(x.rank))


def _teams(target: Target, x: Tensor) -> list[Team]:
    """How many lanes might share each row; the likely best number comes first."""
    rows, width = x.shape
    many_rows = not isinstance(rows, int) or rows >= (8 if target.family == "cpu" else 4096)
    if target.family == "cpu":
        best = 1 if many_rows else 8
    elif dim.hint(width) <= 16 or (many_rows and not is_contiguous(x)):
        best = 1
    else:
        best = 8 if dim.hint(width) <= 128 else LANES if dim.hint(width) <= 4096 else 256
    counts = dict.fromkeys([best, LANES, 256, 8, 1])
    preferred = defaults_for(target).subgroups
    return [
        Team(count, subgroups)
        for count in counts
        for subgroups in (preferred, not preferred)
        if count == LANES or width <= count * MAX_PER_LANE
        if not subgroups or (count >= LANES and "subgroup" in target.features)
    ]
