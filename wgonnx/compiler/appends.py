"""Lets a kept output that continues a fed Array, as a key/value cache does, grow in place.

Such a tensor gets spare capacity along the axis on which it grows, and so lies in runs:

    [2, 3] grown along axis 1, with capacity 6:    a a a . . . b b b . . .

The plan writes only the new part of each run, and whoever reads the concatenation reads this
buffer. That the old part is there beforehand is up to `Transfers.extend`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from wgonnx.compiler.computation import Append, Computation
from wgonnx.tensor import Dim, Out, Tensor, concat, dim, dtypes, launch_all
from wgonnx.tensor.core import OnBehalfOf, Rewriter, postorder
from wgonnx.tensor.joins import Concat
from wgonnx.tensor.leaves import Input

MAX_SPARE_POSITIONS = 256
"""A cache moves once in so many tokens. Attention reads all of it for each, so that is cheap."""
MAX_SPARE_BYTES = 4 << 20
MAX_RUNS = 4096
"""Moving takes a copy command for each run."""
PER_DISPATCH = 2
"""A layer's keys and values go together."""


def in_place(work: Computation) -> Computation:
    """Puts its whole buffer in the place of each kept output that can grow."""
    outputs = work.outputs
    growing = {outputs[number] for number in work.kept if _can_grow(outputs[number])}
    if not growing:
        return work
    rewrite = Rewriter(lambda x: x)
    buffers: dict[Tensor, Tensor] = {}
    appends, wide = [], set()
    for group in _groups(outputs, growing):
        with OnBehalfOf(tuple(name for x in group for name in x.origin)):
            news = [concat(rewrite(x.sources[1:]), x.along) for x in group]
            for x, buffer in zip(group, _appended(group[0], news), strict=True):
                old, axis, number = x.sources[0], x.along, outputs.index(x)
                assert isinstance(old, Input)
                buffers[x] = buffer
                rewrite.substitute(x, buffer.slice(axis, 0, x.shape[axis]))
                ends = (_bytes(y, axis, old.halved) for y in (old, x, buffer))
                appends.append(Append(number, old.number, _runs(x), *ends))
                wide |= set() if old.halved else {number}
    outputs = tuple(map(buffers.get, outputs, rewrite(outputs)))
    return replace(work, outputs=outputs, appends=tuple(appends), halved=work.halved - wide)


def _can_grow(x: Tensor) -> bool:
    if not isinstance(x, Concat) or not isinstance(old := x.sources[0], Input) or old.on_host:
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
    if by_fours := dtypes.fills_quads(x.dtype, position):
        position //= 4
    tensors: dict[str, Any] = {}
    for number, new in enumerate(news):
        tensors |= {f"x{number}": new.flatten(), f"y{number}": Out([dim.product(shape)], x.dtype)}
    length = news[0].shape[axis] * position
    buffers = launch_all(
        "append.wgsl",
        items=_runs(x) * length,
        cache=x.sources[0].details,  # Or launches with the same new parts would be merged.
        count=len(news),
        by_fours=by_fours,
        start=x.sources[0].shape[axis] * position,
        length=length,
        pitch=shape[axis] * position,
        **tensors,
    )
    return [buffer.reshape(shape) for buffer in buffers]
