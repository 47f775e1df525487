"""Lets a kept output that continues a fed Array, as a key/value cache does, grow in place.

Such a tensor gets spare capacity along the axis on which it grows, and so lies in runs:

    [2, 3] grown along axis 1, with room for 6:    a a a . . . b b b . . .

The plan writes only the new part of each run, and whoever reads the concatenation reads this
buffer. That the old part is there beforehand is up to `runtime.machine.Machine.extend`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from wgonnx.tensor import Dim, Out, Tensor, concat, dim, dtypes, launch
from wgonnx.tensor.core import ORIGIN, Rewriter, postorder
from wgonnx.tensor.joins import Concat
from wgonnx.tensor.leaves import Input

MAX_SPARE_POSITIONS = 256
"""A cache moves once in so many tokens. Attention reads all of it for each, so that is cheap."""
MAX_SPARE_BYTES = 4 << 20
MAX_RUNS = 4096
"""Moving takes a copy command for each run."""


class Append(NamedTuple):
    """Output number `output` continues the argument `argument`. `filled` and `pitch` are bytes."""

    output: int
    argument: int
    runs: Dim
    filled: Dim
    pitch: Dim


def in_place(
    outputs: Sequence[Tensor], kept: Collection[int], on_host: Collection[int]
) -> tuple[list[Tensor], list[Append]]:
    """The outputs, with its whole buffer in the place of each of the `kept` that can grow."""
    growing = {outputs[n] for n in kept if _can_grow(outputs[n], on_host)}
    if not growing:
        return list(outputs), []
    rewrite = Rewriter(lambda x: x)
    buffers: dict[Tensor, Tensor] = {}
    appends = []
    for x in postorder(outputs):
        if x in growing:
            assert isinstance(x, Concat)
            old, axis = x.sources[0], x.along
            assert isinstance(old, Input)
            token = ORIGIN.set(x.origin)
            buffers[x] = _appended(x, concat(rewrite(x.sources[1:]), axis))
            rewrite.substitute(x, buffers[x].slice(axis, 0, x.shape[axis]))
            ORIGIN.reset(token)
            sizes = _bytes(x, axis), _bytes(buffers[x], axis)
            appends.append(Append(outputs.index(x), old.number, _runs(x), *sizes))
    rewritten = zip(outputs, rewrite(outputs), strict=True)
    return [buffers.get(old, new) for old, new in rewritten], appends


def _can_grow(x: Tensor, on_host: Collection[int]) -> bool:
    if not isinstance(x, Concat):
        return False
    old = x.sources[0]
    fed = isinstance(old, Input) and old.number not in on_host
    return fed and _granule(x) > 1 and _runs(x) <= MAX_RUNS


def _runs(x: Concat) -> Dim:
    return dim.product(x.shape[: x.along])


def _bytes(x: Tensor, axis: int) -> Dim:
    """How much of a buffer the axes from this one on take."""
    return dim.product(x.shape[axis:]) * dtypes.on_device(x.dtype).itemsize


def _granule(x: Concat) -> int:
    """The capacity is a multiple of this. Tensors of one shape agree on it."""
    positions = MAX_SPARE_BYTES // dim.hint(_runs(x) * _bytes(x, x.along + 1))
    return min(1 << positions.bit_length() >> 1, MAX_SPARE_POSITIONS)


def _appended(x: Concat, new: Tensor) -> Tensor:
    axis, granule = x.along, _granule(x)
    shape = list(x.shape)
    shape[axis] = dim.ceil_div(shape[axis], granule) * granule
    position = dim.product(shape[axis + 1 :])
    by_fours = dim.multiple_of(position, 4) and dtypes.on_device(x.dtype).itemsize == 4
    if by_fours:
        position //= 4
    return launch(
        "append.wgsl",
        items=_runs(x) * new.shape[axis] * position,
        x=new.flatten(),
        y=Out([dim.product(shape)], x.dtype),
        by_fours=by_fours,
        start=x.sources[0].shape[axis] * position,
        length=new.shape[axis] * position,
        pitch=shape[axis] * position,
    ).reshape(shape)
