"""Decides which tensors get a buffer. All others are computed inside the shaders that read them.

A tensor is stored when a kernel makes it, when computing it in place would repeat real work,
when it can ride on the store of the kernel before it, or when a shader would run out of bindings.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from wgonnx import stops
from wgonnx.errors import UnsupportedError
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import Target, Tensor, dim, dtypes, switches, views
from wgonnx.tensor.core import postorder
from wgonnx.tensor.elementwise import Checked, Map
from wgonnx.tensor.joins import Concat, Pad, Pick
from wgonnx.tensor.launches import Launch, Result, on_holes
from wgonnx.tensor.leaves import Constant, Input
from wgonnx.wgsl.storage import Storage

CHEAP_STEPS = 12
"""Work that reads no buffer is repeated rather than stored, up to this many steps."""
MAX_STEPS = 160
"""The most that one load may inline, which bounds both shader size and our own recursion."""
MAX_RESHAPES = 8
"""Reshapes in a row within one load. Each can double the length of the index arithmetic."""
MAX_NESTING = 16
"""Branches within branches in one load. FXC takes 64 levels, with the kernel's own loops."""
STEPS_PER_PIECE = 3
"""A piece of a Concat is a branch, which takes a driver far longer to compile than arithmetic."""


class Placement:
    """With `precompute`, stored constants count as weights, and what is under them is left out."""

    def __init__(self, roots: Sequence[Tensor], target: Target, *, precompute: bool) -> None:
        self.target = target
        self.storages: dict[Tensor, Storage] = {}
        self.demanded = set(roots)
        """Tensors that must exist as they are, so that no epilogue may swallow them."""
        self._roots, self._precompute = frozenset(roots), precompute
        self._reads: dict[Tensor, frozenset[Storage | None]] = {}
        """The buffers that computing a tensor touches. None is the one that records faults."""
        self._steps: dict[Tensor, int] = {}
        self._reshapes: dict[Tensor, int] = {}
        self._nesting: dict[Tensor, int] = {}
        self._owner: dict[Tensor, Tensor | None] = {root: root for root in roots}
        """The one dispatch that needs a tensor, or None if several do."""

        self.order = postorder(roots)
        self._tied = on_holes(self.order)
        if not switches.is_on("fusion"):
            self.demanded.update(x for x in self.order if _is_work(x) and x not in self._tied)
        self._avoid_repeated_work()
        self.order = [x for x in self.order if x in self._owner]
        self._end_epilogues()
        for x in self.order:
            stops.check()
            self._fit(x)

    def fits(self, reads: Iterable[Storage | None], writes: Iterable[Storage]) -> bool:
        count = sum(1 if s is None else s.parts for s in {*reads, *writes})
        return count <= self.target.max_bindings

    def reads(self, sources: Iterable[Tensor]) -> frozenset[Storage | None]:
        """The buffers that a shader binds in order to load these tensors."""
        return frozenset().union(
            *([self.storages[x]] if x in self.storages else self._reads[x] for x in sources)
        )

    def spends_loops(self, x: Tensor) -> bool:
        """Whether, within the loops of a kernel, it might use up the device's budget for them."""
        if not (self.target.caps_loops and isinstance(x, Map) and x.function.loops):
            return False
        return dtypes.kind(x.sources[-1].dtype) in x.function.loops

    def _store(self, x: Tensor) -> None:
        if x not in self.storages:
            weight = x.constant and x not in self._roots
            weight = weight and (self._precompute or views.is_arrangement(x))
            self.storages[x] = Storage(x, self.target, weight=weight)

    def _is_weight(self, x: Tensor) -> bool:
        return x in self.storages and self.storages[x].weight

    def _avoid_repeated_work(self) -> None:
        on_scores = self._tied | _masks(self.order, self._tied)
        inline_anyway = on_scores | _cheap(self.order).keys() | _scalars(self.order)
        reread: set[Tensor] = set()
        for x in reversed(self.order):
            stops.check()
            if x not in self._owner:
                continue
            owner = self._owner[x]
            repeated = (owner is None or x in reread) and x not in inline_anyway
            costly = repeated and isinstance(x, Map | Concat | Pick)
            in_kernel = owner is None or isinstance(owner, Launch)
            costly |= in_kernel and self.spends_loops(x) and x not in on_scores
            if isinstance(x, Result | Input) or (isinstance(x, Constant) and not x.is_uniform):
                self._store(x)
            elif isinstance(x, views.Stored):
                base = views.under(x, views.Stored, views.Reshape)
                if base.sources and not dim.same(base.size, 0):
                    self.demanded.add(base)
            elif x in self.demanded or costly:
                self._store(x)
            if self._is_weight(x):
                continue
            inline = x not in self.storages and not isinstance(x, Launch)
            for source, again in zip(x.sources, _rereads(x), strict=True):
                claimant = owner if inline else x
                if self._owner.setdefault(source, claimant) is not claimant:
                    self._owner[source] = None
                if again or (inline and x in reread):
                    reread.add(source)

    def _end_epilogues(self) -> None:
        """Store the end of elementwise work on a kernel's result: the kernel does it for free."""
        following: set[Tensor] = set()
        for x in self.order:
            if self._is_weight(x):
                continue
            if isinstance(x, Result):
                if self._owner[x] is not None and x not in self.demanded:
                    following.add(x)
            elif isinstance(x, Map):
                if x in self._tied:
                    for source in following.intersection(x.sources):
                        self._store(source)
                elif x not in self.storages and not following.isdisjoint(x.sources):
                    following.add(x)
            else:
                for source in following.intersection(x.sources):
                    self._store(source)

    def _fit(self, x: Tensor) -> None:
        """Store sources until one shader can compute `x`."""
        self._count_branches(x)
        if self._is_weight(x) or isinstance(x, Result):
            self._reads[x], self._steps[x] = frozenset(), 0
            return
        self._count_reshapes(x)
        if isinstance(x, Launch):
            shapes = [Tensor(shape, dtype) for _, shape, dtype in x.kernel.outputs]
        else:
            # Broadcasts, attention scores and unpacked weights only look large.
            virtual = _is_virtual(x) or x in self._tied or (x.constant and self._precompute)
            virtual = (virtual or self._outgrows_buffers(x)) and x not in self.storages
            shapes = [Tensor([], x.dtype) if virtual else x]
        writes = [Storage(shape, self.target) for shape in shapes]
        while True:
            self._measure(x)
            small = isinstance(x, Launch) or self._steps[x] <= MAX_STEPS
            if small and self.fits(self._reads[x], writes):
                return
            self._store_heaviest(x)

    def _outgrows_buffers(self, x: Tensor) -> bool:
        """Whether it can only be computed on the way into a sum, as the gaps of a distance are."""
        room = (self.target.max_bindings - 2) * self.target.max_binding_bytes
        too_large = dim.hint(x.size) * dtypes.on_device(x.dtype).itemsize > room
        return too_large and x.size <= MAX_ELEMENTS

    def _deepest(self, depths: dict[Tensor, int], x: Tensor) -> int:
        return max((depths.get(s, 0) for s in x.sources if s not in self.storages), default=0)

    def _count_branches(self, x: Tensor) -> None:
        self._nesting[x] = self._deepest(self._nesting, x)
        if isinstance(x, Concat | Pad):
            self._nesting[x] += len(x.sources) - 1  # Back ends nest each `else if`.
            if self._nesting[x] >= MAX_NESTING and x not in self._tied:
                self._store(x)

    def _count_reshapes(self, x: Tensor) -> None:
        count = self._deepest(self._reshapes, x)
        if _regroups(x):
            if count >= MAX_RESHAPES and x not in self._tied:
                self._store(x.sources[0])
                count = 0
            count += 1
        self._reshapes[x] = count

    def _measure(self, x: Tensor) -> None:
        self._reads[x] = self.reads(x.sources).union([None] * isinstance(x, Checked))
        own = STEPS_PER_PIECE * len(x.sources) if isinstance(x, Concat) else 1
        self._steps[x] = own + sum(self._steps[s] for s in x.sources if s not in self.storages)

    def _store_heaviest(self, x: Tensor) -> None:
        """Store the source that takes most to load, or what that source is a view of."""
        chain = [x]
        while len(chain) == 1 or _is_virtual(chain[-1]) or chain[-1] in self._tied:
            inlined = [s for s in chain[-1].sources if s not in self.storages and s.sources]
            if not inlined:
                break
            chain.append(max(inlined, key=lambda s: (len(self._reads[s]), self._steps[s])))
        if len(chain) == 1 or chain[-1] in self._tied:
            raise UnsupportedError(
                f"{', '.join(x.origin)} needs more than the {self.target.max_bindings} buffers "
                "that this device lets one shader use"
            )
        self._store(chain.pop())
        for step in reversed(chain[1:]):
            self._measure(step)


def _masks(order: Sequence[Tensor], tied: set[Tensor]) -> set[Tensor]:
    """Work on broadcasts that ends in attention scores. Stored, it would be quadratic in size."""
    if not tied:
        return set()
    spread: set[Tensor] = set()
    for x in order:
        if isinstance(x, Map | views.Mapping) and (_rereads(x)[0] or spread.issuperset(x.sources)):
            spread.add(x)
    wanted = set(tied)
    for x in reversed(order):
        if x in wanted:
            wanted.update(source for source in x.sources if source in spread)
    return wanted


def _is_work(x: Tensor) -> bool:
    return isinstance(x, Result | Map | Concat | Pick)


def _regroups(x: Tensor) -> bool:
    """Whether it is a reshape that does more than add and drop axes of size 1."""
    if not isinstance(x, views.Reshape):
        return False
    new, old = ([n for n in y.shape if not dim.same(n, 1)] for y in (x, x.source))
    return not dim.same_shape(new, old)


def _is_virtual(x: Tensor) -> bool:
    return isinstance(x, views.Mapping | Pad)


def _cheap(order: Sequence[Tensor]) -> dict[Tensor, int]:
    steps: dict[Tensor, int] = {}
    for x in order:
        loads = isinstance(x, Input | Launch) or (isinstance(x, Constant) and not x.is_uniform)
        if not loads and all(source in steps for source in x.sources):
            count = isinstance(x, Map) + sum(steps[source] for source in x.sources)
            if count <= CHEAP_STEPS:
                steps[x] = count
    return steps


def _scalars(order: Sequence[Tensor]) -> set[Tensor]:
    """Short work on single values. A dispatch for each would cost more than repeating them."""
    steps: dict[Tensor, frozenset[Tensor]] = {}
    for x in order:
        if isinstance(x, Map | views.Mapping) and not x.constant:
            own = [x] if isinstance(x, Map) else []
            work = frozenset(own).union(*(steps.get(source, ()) for source in x.sources))
            if (not own or dim.same(x.size, 1)) and len(work) <= CHEAP_STEPS:
                steps[x] = work
    return {x for x in steps if isinstance(x, Map)}


def _rereads(x: Tensor) -> list[bool]:
    """For each source, whether `x` loads its elements more than once."""
    if isinstance(x, Launch):
        kernel = x.kernel
        return [name in kernel.reread for name in kernel.inputs] + [False] * len(kernel.started)
    again = [False] * len(x.sources)
    if isinstance(x, views.Strided | Pick):
        again[0] = dim.hint(x.size) > dim.hint(x.source.size)
    return again
