"""Running totals, and what they are the key to: listing the places where a mask is true."""

from __future__ import annotations

import itertools

from wgonnx.errors import require
from wgonnx.kernels.layout import in_pieces
from wgonnx.kernels.reduce import BUSY_LANES, combining, neutral_of, reduce, step_work
from wgonnx.tensor import (
    Dim,
    Function,
    Out,
    Primitive,
    Target,
    Tensor,
    concat,
    constant,
    dim,
    dtypes,
    full,
    functions,
    launch,
    resolver,
)
from wgonnx.tensor.dtypes import INT32
from wgonnx.tensor.launches import LANES
from wgonnx.tensor.leaves import MAX_SIZES

PIECE_WIDTH = 16 * LANES
"""A longer axis is cut into pieces, whose totals are scanned first."""


def scan(x: Tensor, function: Function, axis: int, *, exclusive: bool = False) -> Tensor:
    """Fold each prefix of an axis. An exclusive prefix stops short of its own element."""
    axis = x.axis(axis)
    require(function.code(x.dtype), f"{function.name} is not defined for {x.dtype} tensors")
    if x.elements is not None and 0 < x.elements.size <= MAX_SIZES and not dtypes.is_float(x.dtype):
        return _on_host(x, function, axis, exclusive)
    shape = [dim.product(x.shape[:axis]), x.shape[axis], dim.product(x.shape[axis + 1 :])]
    y = _scanned(shape, x.dtype, x.reshape(shape), function=function, exclusive=exclusive)
    return y.reshape(x.shape)


def _on_host(x: Tensor, function: Function, axis: int, exclusive: bool) -> Tensor:
    """Shape arithmetic, such as the offsets of some sizes."""
    parts = [x.slice(axis, position, 1) for position in range(x.shape[axis])]
    nothing = neutral_of(function, x.dtype).expand(parts[0].shape)
    totals = list(itertools.accumulate(parts, function, initial=nothing))
    return concat(totals[:-1] if exclusive else totals[1:], axis)


@Primitive
def _scanned(target: Target, x: Tensor, *, function: Function, exclusive: bool) -> Tensor:
    outers, width, inners = x.shape
    neutral = neutral_of(function, x.dtype)
    pieces: Dim = 1
    carries = neutral.expand([outers, 1, inners])
    if width > PIECE_WIDTH:
        totals = reduce(in_pieces(x, 1, PIECE_WIDTH, neutral), function, [2])
        pieces = totals.shape[1]
        carries = scan(totals, function, 1, exclusive=True)
    units = outers * pieces * inners
    team = target.choose("scan", x.shape, _teams(target, x, units))
    return launch(
        "indexing/scan.wgsl",
        workgroups=dim.ceil_div(units, LANES // team),
        work=x.size * step_work(x.dtype),
        takes_float64=True,
        x=x,
        carries=carries,
        neutral=neutral,
        y=Out(x.shape, x.dtype),
        element=x.dtype,
        combine=combining(function, x.dtype),
        exclusive=exclusive,
        team=team,
        units=units,
        outers=outers,
        inners=inners,
        pieces=pieces,
        width=width,
        piece_width=PIECE_WIDTH,
    )


def _teams(target: Target, x: Tensor, units: Dim) -> list[int]:
    """How many lanes might share each piece; the likely best number comes first."""
    _, width, inners = map(dim.hint, x.shape)
    short = dim.is_fixed(x.shape[1:2]) and width <= 32
    side_by_side = inners > 1 and dim.hint(units) >= BUSY_LANES[target.family]
    return [1, LANES] if target.family == "cpu" or short or side_by_side else [LANES, 1]


def tally(mask: Tensor) -> Tensor:
    """How many elements of the last axis are true, up to and with each one."""
    return scan(mask.cast(INT32), functions.add, -1)


def true_places(counted: Tensor, most: Dim) -> Tensor:
    """From the `tally` of a matrix, where each row is true. No row has more than `most` places.

    A row that has fewer ends in -1.
    """
    rows, width = counted.shape
    ground = None if dim.same(rows, 1) else full([], -1, INT32)
    places = Out([rows, most], INT32, start=ground)
    return launch(
        "indexing/compact.wgsl", items=counted.size, tally=counted, places=places, width=width
    )


def find_true(mask: Tensor, *keep: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The flat positions of the true elements. It waits for the GPU: see `Resolver.count`."""
    if mask.elements is not None:
        return constant(mask.elements.ravel().nonzero()[0], INT32), list(keep)
    if dim.same(mask.size, 0):
        return full([0], 0, INT32), list(keep)
    counted = tally(mask.reshape([1, mask.size]))
    count, (counted, *kept) = resolver().count(counted.at(1, mask.size - 1), counted, *keep)
    return true_places(counted, count).flatten(), kept
