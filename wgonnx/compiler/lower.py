"""The lower stage: turns primitives into launches for one target, and readies the rest to fuse."""

from __future__ import annotations

from dataclasses import replace

from wgonnx.compiler.computation import Computation
from wgonnx.compiler.tables import share_tables
from wgonnx.tensor import Dim, Target, Tensor, concat, dim, full, switches, views
from wgonnx.tensor.core import Rewriter
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.joins import Concat
from wgonnx.tensor.launches import Result
from wgonnx.tensor.primitives import Call

MAX_JOINED = 4
"""A longer Concat becomes a tree, which fusion can cut wherever it runs out of bindings."""


def lower(work: Computation, target: Target) -> Computation:
    lowered = _Lowering(target).rewrite(work.outputs)
    if switches.is_on("fusion"):
        lowered = share_tables(lowered)
    return replace(work, outputs=tuple(lowered))


class _Lowering:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.rewrite = Rewriter(self._rule)
        self._age: dict[Tensor, int] = {}
        """For kernel results and the elementwise work on them: how late that kernel runs."""

    def _rule(self, x: Tensor) -> Tensor:
        if any(_is_empty(x, size) for size in x.shape):
            return views.Strided(full([], 0, x.dtype), x.shape, [views.STILL] * x.rank, ())
        match x:
            case Call():
                lowered = x.primitive.lower(self.target, *x.sources, **x.options)
                return self.rewrite([lowered])[0]
            case Result():
                self._age.setdefault(x, len(self._age))
            case Map() if switches.is_on("fusion"):
                return self._sunk(x)
            case Concat():
                return _as_tree(
                    [p for p in x.sources if not _is_empty(p, p.shape[x.along])], x.along
                )
        return x

    def _sunk(self, x: Map) -> Tensor:
        """Do elementwise work in the layout of the kernel it follows, so that it can join it.

        relu(transpose(conv)) becomes transpose(relu(conv)). The next convolution's own
        transpose then cancels this one, which is how channels stay last between them.
        """
        chains = [_rearrangements(source) for source in x.sources]
        base, steps = max(chains, key=lambda chain: self._age.get(chain[0], -1))
        if base not in self._age:
            return x
        sources = list(x.sources)
        for view in steps:
            sources = [views.undone(view, source) for source in sources]
        result = x.over(sources) if steps else x
        self._age[result] = self._age[base]
        for view in reversed(steps):
            result = view.rebuilt([result])
        return result


def _is_empty(x: Tensor, size: Dim) -> bool:
    """A view of no elements is never read. So one that is empty only now and then may stay."""
    return not (isinstance(x, views.Mapping) and dim.is_often_zero(size)) and size == 0


def _rearrangements(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """What lies under the reshapes and transposes of `x`, and those views, outermost first."""
    steps: list[Tensor] = []
    while views.is_rearrangement(x):
        steps.append(x)
        x = x.sources[0]
    return x, steps


def _as_tree(parts: list[Tensor], axis: int) -> Tensor:
    while len(parts) > MAX_JOINED:
        parts = [concat(parts[n : n + MAX_JOINED], axis) for n in range(0, len(parts), MAX_JOINED)]
    return concat(parts, axis)
