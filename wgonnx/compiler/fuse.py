"""The fuse stage: turns lowered tensors into a list of dispatches.

Placement has said which tensors get buffers. Each of those is written either by an elementwise
dispatch of its own or, where it follows from a kernel's result element by element, by that
kernel's store: the epilogue.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from wgonnx.compiler.computation import Append, Computation
from wgonnx.compiler.halves import halve
from wgonnx.compiler.placement import Placement
from wgonnx.tensor import Function, Target, Tensor, dim, dtypes, switches, views
from wgonnx.tensor.core import OnBehalfOf, postorder
from wgonnx.tensor.dtypes import FLOAT64
from wgonnx.tensor.elementwise import Checked, Map
from wgonnx.tensor.launches import LANES, Kernel, Launch, Result
from wgonnx.wgsl import templates
from wgonnx.wgsl.shader import Dispatch, Output
from wgonnx.wgsl.storage import Storage

_COPY = Function.of_all("copy", "{0}")


@dataclass(frozen=True)
class Schedule:
    dispatches: tuple[Dispatch, ...]
    storages: Mapping[Tensor, Storage]
    outputs: tuple[Storage, ...]
    """For each output of the computation, a storage that holds its elements in order."""
    appends: tuple[Append, ...]


def fuse(work: Computation, target: Target) -> Schedule:
    bases = [views.under(x, views.Reshape, views.Stored) for x in work.outputs]
    copies = {x: x if x.sources else Map(_COPY, [x], x.dtype) for x in bases}
    roots = [copies[x] for x in bases]
    fusion = _Fusion(Placement(roots, target, precompute=work.precomputes), roots)
    results = tuple(fusion.storages[x] for x in roots)
    wide = {storage for number, storage in enumerate(results) if number not in work.halved}
    if not switches.is_on("fusion"):
        wide |= set(fusion.storages.values()) - set(results)
    halve(fusion.dispatches, fusion.storages, results, wide)
    return Schedule(tuple(fusion.dispatches), fusion.storages, results, work.appends)


class _Fusion:
    def __init__(self, placement: Placement, roots: Sequence[Tensor]) -> None:
        self.placement = placement
        self.storages = placement.storages
        self.dispatches: list[Dispatch] = []
        self._render = cache(templates.render)

        weights = {x for x, storage in self.storages.items() if storage.weight}
        order = postorder(roots, skip=weights)
        jobs = [x for x in order if isinstance(x, Launch) or self._is_computed(x)]
        self._results = {(x.launch, x.name): x for x in order if isinstance(x, Result)}
        self._inlined = {x: postorder(x.sources, skip=self.storages) for x in jobs}
        self._readers = Counter(x for job in jobs for x in self._stored_sources(job))
        producers = {job: found for job in jobs if (found := self._producer(job)) is not None}
        delayed = {result.launch for result in producers.values()}
        for job in jobs:
            if job in producers:
                self._launch(producers[job].launch, epilogue=job)
            elif not isinstance(job, Launch):
                self._elementwise(job, self.storages[job], self._origin([job]), opened=job)
            elif job not in delayed:
                self._launch(job)

    def _is_computed(self, x: Tensor) -> bool:
        return x in self.storages and bool(x.sources) and not isinstance(x, Result)

    def _stored_sources(self, job: Tensor) -> set[Tensor]:
        steps = [job, *self._inlined[job]]
        return {source for x in steps for source in x.sources if source in self.storages}

    def _producer(self, job: Tensor) -> Result | None:
        """The kernel result whose store can compute `job`: the last one, if several could."""
        steps = [*self._inlined[job], job]
        if not isinstance(job, Map) or any(map(self.placement.spends_loops, steps)):
            return None
        shifted: set[Tensor] = set()
        candidates = []
        for x in reversed(steps):
            if x in shifted or not isinstance(x, Map):
                shifted.update(x.sources)
            else:
                candidates += [s for s in reversed(x.sources) if isinstance(s, Result)]
        for result in candidates:
            if result in shifted or self._readers[result] > 1 or self.storages[result].weight:
                continue
            launch, kernel = result.launch, result.launch.kernel
            plain = len(kernel.outputs) == 1 and not kernel.started
            if result in self.placement.demanded or not plain:
                continue
            reads = self.placement.reads([*launch.sources, *job.sources]) - {self.storages[result]}
            if isinstance(job, Checked):
                reads |= {None}
            fits = self.placement.fits(reads, [self.storages[job]])
            if fits and not self._rendered(launch).reads_back(result.name):
                return result
        return None

    def _launch(self, launch: Launch, epilogue: Tensor | None = None) -> None:
        kernel = launch.kernel
        origin = self._origin([launch] if epilogue is None else [launch, epilogue])
        outputs = {}
        for name, shape, dtype in kernel.outputs:
            result = self._results.get((launch, name))
            if result is None:  # Nobody reads it, but the kernel writes it.
                result = Result(launch, name, shape, dtype)
                self.storages[result] = Storage(result, self.placement.target)
            value = result if epilogue is None else epilogue
            outputs[name] = Output(result, value, self.storages[value])
        count = len(kernel.inputs)
        for name, start in zip(kernel.started, launch.sources[count:], strict=True):
            if start.size != 0:
                self._elementwise(start, outputs[name].storage, origin)
        inputs = dict(zip(kernel.inputs, launch.sources, strict=False))
        self.dispatches.append(Dispatch(kernel, self._rendered(launch), inputs, outputs, origin))

    def _elementwise(
        self, x: Tensor, storage: Storage, origin: tuple[str, ...], opened: Tensor | None = None
    ) -> None:
        # Functions of float64 are long. FXC can take over 40 s on four copies of a few of them.
        is_long = any(isinstance(s, Map) and s.dtype == FLOAT64 for s in self._inlined.get(x, ()))
        by_fours = dtypes.fills_quads(x.dtype, x.size) and not is_long
        items = x.size // 4 if by_fours else x.size
        kernel = Kernel(
            "elementwise.wgsl",
            inputs=("x",),
            outputs=(("y", (x.size,), x.dtype),),
            workgroups=dim.ceil_div(items, LANES),
            parameters=(("by_fours", by_fours), ("items", items)),
        )
        flat, line = views.Reshape([x.size], x.dtype, [x]), Tensor([x.size], x.dtype)
        outputs = {"y": Output(line, line, storage)}
        dispatch = Dispatch(kernel, self._render(kernel), {"x": flat}, outputs, origin, opened)
        self.dispatches.append(dispatch)

    def _origin(self, jobs: Sequence[Tensor]) -> tuple[str, ...]:
        steps = [x for job in jobs for x in (*self._inlined[job], job) if not x.constant]
        # A node often ends in a view of what its kernel stored. That is no work of the reader's.
        done = {x.origin for job in jobs for x in self._stored_sources(job)}
        steps = [x for x in steps if not (isinstance(x, views.View) and x.origin in done)]
        return tuple(dict.fromkeys(name for x in steps for name in x.origin))

    def _rendered(self, launch: Launch) -> templates.Rendered:
        with OnBehalfOf(launch.origin):
            return self._render(launch.kernel)
