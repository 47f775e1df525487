"""Lets a kept output that continues a fed Array, as a key/value cache does, grow in place.

Such a tensor gets spare capacity along the axis on which it grows, and so lies in runs:

    [2, 3] grown along axis 1, with capacity 6:    a a a . . . b b b . . .

The plan writes only the new part of each run, and whoever reads the concatenation reads this
buffer. That the old part is there beforehand is up to `Transfers.extend`.

A cache of fixed size (kernels/caches.py) is a stretch of each run, which moves along as its oldest
positions drop out. So it too is only ever appended to, and earlier Arrays keep their values.

    a window of 3, after two have dropped out:     . . a a a . . . b b b .
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wgonnx.compiler.computation import Append, Computation
from wgonnx.kernels import caches
from wgonnx.tensor import Dim, Out, Tensor, concat, dim, dtypes, launch_all, views
from wgonnx.tensor.core import OnBehalfOf, Rewriter, postorder
from wgonnx.tensor.joins import Concat
from wgonnx.tensor.leaves import Input
from wgonnx.tensor.primitives import Call

MAX_SPARE_POSITIONS = 256
"""A cache moves once in so many tokens. Attention reads all of it for each, so that is cheap."""
MAX_SPARE_BYTES = 4 << 20
MAX_RUNS = 4096
"""Moving takes a copy command for each run."""
PER_DISPATCH = 2
"""A layer's keys and values go together."""


@dataclass(frozen=True)
class _Growth:
    """An output that is `whole` without the positions that are `dropped`."""

    whole: Tensor
    """The first `count` positions of `old`, and then what is new."""
    old: Input
    axis: int
    count: Dim
    first: Dim = 0
    """The positions that have dropped out in earlier runs."""
    dropped: Dim = 0

    @property
    def runs(self) -> Dim:
        return dim.product(self.whole.shape[: self.axis])

    def bytes(self, positions: Dim, *, halved: bool = False) -> Dim:
        """How much of a run so many take."""
        size = 2 if halved else dtypes.on_device(self.old.dtype).itemsize
        return positions * dim.product(self.whole.shape[self.axis + 1 :]) * size

    @property
    def granule(self) -> int:
        """The capacity is a multiple of this. Tensors of one shape agree on it."""
        positions = MAX_SPARE_BYTES // dim.hint(self.runs * self.bytes(1))
        return min(1 << positions.bit_length() >> 1, MAX_SPARE_POSITIONS)

    @property
    def begin(self) -> Dim:
        """Where in a run `whole` lies. A window moves along, and is then copied to the front."""
        return self.first % self.granule

    @property
    def end(self) -> Dim:
        return self.begin + self.whole.shape[self.axis]

    @property
    def capacity(self) -> Dim:
        return dim.ceil_div(self.end, self.granule) * self.granule


def in_place(work: Computation) -> Computation:
    """Puts its whole buffer in the place of each kept output that can grow."""
    outputs = work.outputs
    growths = {x: found for x in (outputs[n] for n in work.kept) if (found := _growth(x))}
    if not growths:
        return work
    rewrite = Rewriter(lambda x: x)
    buffers: dict[Tensor, Tensor] = {}
    appends, wide = [], set()
    for group in _groups(outputs, growths):
        with OnBehalfOf(tuple(name for x in group for name in x.origin)):
            axis = growths[group[0]].axis
            news = [concat(rewrite(growths[x].whole.sources[1:]), axis) for x in group]
            for x, buffer in zip(group, _appended(growths[group[0]], news), strict=True):
                growth, number = growths[x], outputs.index(x)
                whole, old, begin = growth.whole, growth.old, growth.begin
                buffers[x] = buffer
                rewrite.substitute(whole, buffer.slice(axis, begin, whole.shape[axis]))
                marks = begin, begin + growth.count, begin + growth.dropped, growth.end
                ends = (growth.bytes(n, halved=old.halved) for n in (*marks, growth.capacity))
                appends.append(Append(number, old.number, growth.runs, *ends))
                wide |= set() if old.halved else {number}
    outputs = tuple(map(buffers.get, outputs, rewrite(outputs)))
    return replace(work, outputs=outputs, appends=tuple(appends), halved=work.halved - wide)


def _growth(x: Tensor) -> _Growth | None:
    """How it continues an Array, if that can happen in place."""
    if isinstance(x, Concat):
        whole: Tensor = x
        axis, marks = x.along, {"count": x.sources[0].shape[x.along]}
    elif isinstance(x, Call) and x.primitive is caches.retention:
        whole = x.sources[0]
        assert isinstance(whole, Call)
        axis, marks = caches.AXIS, {**whole.options, "dropped": x.options["dropped"]}
    else:
        return None
    start = whole.sources[0]
    old = views.under(start, views.Reshape)  # One that only puts numbers in the place of symbols.
    if not isinstance(old, Input) or old.on_host or old.shape != start.shape:
        return None
    growth = _Growth(whole, old, axis, **marks)
    writable = not old.halved or dim.multiple_of(dim.product(x.shape[axis + 1 :]), 4)
    fits = writable and growth.granule > 1 and growth.runs <= MAX_RUNS
    return growth if fits else None


def _groups(outputs: Sequence[Tensor], growths: Mapping[Tensor, _Growth]) -> list[list[Tensor]]:
    """Those that are alike and do not depend on each other, each group after all that it needs."""
    wholes = {growth.whole for growth in growths.values()}
    depths: dict[Tensor, int] = {}
    alike: dict[tuple[Any, ...], list[Tensor]] = defaultdict(list)
    for x in postorder(outputs):
        depths[x] = max((depths[source] for source in x.sources), default=0) + (x in wholes)
        if growth := growths.get(x):
            place = growth.axis, growth.count, growth.first
            alike[depths[x], growth.whole.shape, x.dtype, place].append(x)
    return [
        alike[key][start : start + PER_DISPATCH]
        for key in sorted(alike, key=lambda key: key[0])
        for start in range(0, len(alike[key]), PER_DISPATCH)
    ]


def _appended(growth: _Growth, news: Sequence[Tensor]) -> list[Tensor]:
    """A buffer for each new part of a growth like this."""
    x, axis = growth.whole, growth.axis
    shape = list(x.shape)
    shape[axis] = growth.capacity
    position = dim.product(shape[axis + 1 :])
    if by_fours := dtypes.fills_quads(x.dtype, position):
        position //= 4
    tensors: dict[str, Any] = {}
    for number, new in enumerate(news):
        tensors |= {f"x{number}": new.flatten(), f"y{number}": Out([dim.product(shape)], x.dtype)}
    length = news[0].shape[axis] * position
    buffers = launch_all(
        "append.wgsl",
        items=growth.runs * length,
        cache=growth.old.details,  # Or launches with the same new parts would be merged.
        takes_float64=True,
        count=len(news),
        by_fours=by_fours,
        start=(growth.begin + growth.count) * position,
        length=length,
        pitch=shape[axis] * position,
        **tensors,
    )
    return [buffer.reshape(shape) for buffer in buffers]
