"""Lets a kept output that continues a fed Array, as a key/value cache does, grow in place.

Such a tensor gets spare capacity along the axis on which it grows, and so lies in runs:

    [2, 3] grown along axis 1, with room for 6:    a a a . . . b b b . . .

The plan writes only the new part of each run, and whoever reads the concatenation reads this
buffer. That the old part is there beforehand is up to `runtime.machine.Machine.extend`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from wgonnx.tensor import Dim, Out, Tensor, concat, dim, dtypes, launch_all
from wgonnx.tensor.core import ORIGIN, Rewriter, postorder
from wgonnx.tensor.joins import Concat
from wgonnx.tensor.leaves import Input

MAX_SPARE_POSITIONS = 256
"""A cache moves once in so many tokens. Attention reads all of it for each, so that is cheap."""
MAX_SPARE_BYTES = 4 << 20
MAX_RUNS = 4096
"""Moving takes a copy command for each run."""
PER_DISPATCH = 2
"""A layer's keys and values go together."""


class Append(NamedTuple):
    """Output number `output` continues the argument `argument`. `filled` and `pitch` are bytes."""

    output: int
    argument: int
    runs: Dim
    filled: Dim
    pitch: Dim
    halved: bool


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
    for group in _groups(outputs, growing):
        token = ORIGIN.set(tuple(name for x in group for name in x.origin))
        news = [concat(rewrite(x.sources[1:]), x.along) for x in group]
        for x, buffer in zip(group, _appended(group[0], news), strict=True):
            old, axis = x.sources[0], x.along
            assert isinstance(old, Input)
            buffers[x] = buffer
            rewrite.substitute(x, buffer.slice(axis, 0, x.shape[axis]))
            filled, pitch = (_bytes(y, axis, old.halved) for y in (x, buffer))
            appends.append(
                Append(outputs.index(x), old.number, _runs(x), filled, pitch, old.halved)
            )
        ORIGIN.reset(token)
    rewritten = zip(outputs, rewrite(outputs), strict=True)
    return [buffers.get(old, new) for old, new in rewritten], appends


def _can_grow(x: Tensor, on_host: Collection[int]) -> bool:
    if not isinstance(x, Concat):
        return False
    old = x.sources[0]
    if not isinstance(old, Input) or old.number in on_host:
        return False
    writable = not old.halved or dim.multiple_of(dim.product(x.shape[x.along + 1 :]), 4)
    return writable and _granule(x) > 1 and _runs(x) <= MAX_RUNS


def _groups(outputs: Sequence[Tensor], growing: Collection[Tensor]) -> list[list[Concat]]:
    """Those that are alike and do not depend on each other, each group after all that it needs."""
    depths: dict[Tensor, int] = {}
    alike: dict[tuple[Any, ...], list[Concat]] = defaultdict(list)
    for x in postorder(outputs):
        depths[x] = max((depths[source] for source in x.sources), default=0) + (x in growing)
        if isinstance(x, Concat) and x in growing:
            alike[depths[x], x.shape, x.dtype, x.along, x.sources[0].shape].append(x)
    return [
        alike[key][start : start + PER_DISPATCH]
        for key in sorted(alike, key=lambda key: key[0])
        for start in range(0, len(alike[key]), PER_DISPATCH)
    ]


def _runs(x: Concat) -> Dim:
    return dim.product(x.shape[: x.along])


def _bytes(x: Tensor, axis: int, halved: bool = False) -> Dim:
    """How much of a buffer the axes from this one on take."""
    return dim.product(x.shape[axis:]) * (2 if halved else dtypes.on_device(x.dtype).itemsize)


def _granule(x: Concat) -> int:
    """The capacity is a multiple of this. Tensors of one shape agree on it."""
    positions = MAX_SPARE_BYTES // dim.hint(_runs(x) * _bytes(x, x.along + 1))
    return min(1 << positions.bit_length() >> 1, MAX_SPARE_POSITIONS)


def _appended(x: Concat, news: Sequence[Tensor]) -> list[Tensor]:
    """A buffer for each new part of a concatenation like `x`."""
    axis, granule = x.along, _granule(x)
    shape = list(x.shape)
    shape[axis] = dim.ceil_div(shape[axis], granule) * granule
    position = dim.product(shape[axis + 1 :])
    by_fours = dim.multiple_of(position, 4) and dtypes.on_device(x.dtype).itemsize == 4
    if by_fours:
        position //= 4
    tensors: dict[str, Any] = {}
    for number, new in enumerate(news):
        tensors |= {f"x{number}": new.flatten(), f"y{number}": Out([dim.product(shape)], x.dtype)}
    length = news[0].shape[axis] * position
    buffers = launch_all(
        "append.wgsl",
        items=_runs(x) * length,
        count=len(news),
        by_fours=by_fours,
        start=x.sources[0].shape[axis] * position,
        length=length,
        pitch=shape[axis] * position,
        **tensors,
    )
    return [buffer.reshape(shape) for buffer in buffers]
