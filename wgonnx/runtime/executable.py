"""A plan that is bound to a device, ready to replay.

Pipelines are built once. When sizes change, only uniforms and counts are rewritten. Buffers, and
with them bind groups, are rebuilt when a tensor outgrows them, and then with room to grow further.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from wgonnx import stops
from wgonnx.compiler.guards import Guards
from wgonnx.compiler.memory import Part
from wgonnx.compiler.plan import Made, Passed, Plan, WorkedOut
from wgonnx.compiler.stages import compile_tensor
from wgonnx.gpu.calls import Command
from wgonnx.gpu.device import UNIFORM_ALIGNMENT, Buffer
from wgonnx.gpu.queue import COPY_DST, UNIFORM
from wgonnx.runtime.context import Context
from wgonnx.runtime.pool import ScratchPool
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.steps import Step, layout_of
from wgonnx.runtime.values import Datum, Lease, OnDevice, OnHost
from wgonnx.tensor import Dim, Tensor, dtypes
from wgonnx.wgsl.storage import Storage


class Executable:
    def __init__(self, plan: Plan, context: Context) -> None:
        self.plan, memory, pool = plan, plan.memory, context.pool
        self.schedule = schedule = memory.shaders.schedule
        self._pool = pool
        self.rings: dict[str | int, Ring] = defaultdict(lambda: Ring(pool))
        """For the host's work at its pause."""
        shaders = [(d.name, s.source, layout_of(d, s)) for d, s in memory.shaders.steps]
        with context.recorder.device.pipelines.compiling(shaders):
            compute = partial(stored, context=context)
            self.weights = context.weights.load(memory.weights, context.transfers, compute)

        self._dims: dict[Dim, int] = {}
        """Every size that a run needs, with its place in `_sizes`."""
        self._appends = [
            (schedule.outputs[append.output], append.argument, self._picker(append[2:]))
            for append in schedule.appends
        ]
        extended = {storage for storage, _, _ in self._appends}
        self._rings = {
            s: Ring(pool, halved=s.halved) for s in schedule.outputs if s not in extended
        }
        self._bytes = {
            storage: self._places(map(storage.part_size, range(storage.parts)))
            for storage in (*self._rings, *(s for slot in memory.slots for s, _ in slot))
        }
        self._slots = [{self._bytes[s][part] for s, part in slot} for slot in memory.slots]
        lent = dict.fromkeys((*schedule.outputs, *memory.borrowed))
        self._lent = [(storage, part) for storage in lent for part in range(storage.parts)]
        self._uniforms: Buffer | None = None
        self.steps = self._bind(context)
        self._counted = [(step, self._picker(step.counts)) for step in self.steps]
        self._borrowers = [(step, step.key_in) for step in self.steps if step.key_in]
        self._may_fault = any(step.shader.has_faults for step in self.steps)
        self._evaluate = plan.checker.evaluator(self._dims)
        self._evaluate_ending = plan.checker.evaluator(plan.ending.dims)

        self._symbols: tuple[int, ...] | None = None
        self._sizes: tuple[int, ...] = ()
        self._ending_sizes: tuple[int, ...] = ()
        self._wanted: list[tuple[Storage, Ring, list[int]]] = []
        self._run = self._trips = self._most_trips = 0
        self._scratch: list[Buffer] | None = None
        self._buffers: dict[Part, Buffer] = {}
        self._commands: list[Command] = []

    def run(
        self, context: Context, symbols: tuple[int, ...], arguments: Sequence[Any]
    ) -> tuple[list[Datum], dict[str, Datum]]:
        """Record one run. Returns its results, and the values that are alive at its pause."""
        leases, ending = self.record(context, symbols, arguments), self.plan.ending
        results = self._values(ending.results, leases, arguments)
        if not ending.alive:
            return results, {}
        alive = self._values(ending.alive.values(), leases, arguments)
        return results, dict(zip(ending.alive, alive, strict=True))

    def _values(
        self, recipes: Iterable[Any], leases: dict[Storage, Lease], arguments: Sequence[Any]
    ) -> list[Datum]:
        values: list[Datum] = []
        sizes, outputs = self._ending_sizes, self.schedule.outputs
        for x in recipes:
            if type(x) is Made:
                value: Datum = OnDevice(
                    leases[outputs[x.output]], x.dtype, sizes[x.shape], x.labels
                )
            elif type(x) is WorkedOut:
                array = dtypes.wrapped(sizes[x.elements], x.dtype)
                value = OnHost(array.reshape(sizes[x.shape]), x.labels, is_sizes=x.is_sizes)
            elif type(x) is list:
                value = self._values(x, leases, arguments)
            else:
                value = arguments[x.argument] if type(x) is Passed else x
            values.append(value)
        return values

    def record(
        self, context: Context, symbols: tuple[int, ...], arguments: Sequence[Any]
    ) -> dict[Storage, Lease]:
        """Record the dispatches, and return the buffers that this run has brought along."""
        transfers, memory, run = context.transfers, self.plan.memory, self._pool.runs
        self._trips = self._trips + 1 if self._run == run else 0
        self._run = run
        if symbols != self._symbols:
            self._resize(context, symbols)
        leases = {storage: ring.take(needed) for storage, ring, needed in self._wanted}
        if context.options.poison:
            transfers.poison(self._scratch or ())
            transfers.poison(buffer for lease in leases.values() for buffer in lease.buffers)
        for storage, number, pick in self._appends:
            leases[storage] = transfers.extend(arguments[number], *pick(self._sizes))
        for storage, number in memory.uploaded.items():
            buffers = [self._buffers[storage, part] for part in range(storage.parts)]
            transfers.upload(buffers, storage.encode(arguments[number].array))
        for storage, number in memory.borrowed.items():
            leases[storage] = transfers.plain(arguments[number])
        if self._may_fault:
            context.faults.expect()
        numbers = [leases[storage].buffers[part].number for storage, part in self._lent]
        for step, key_in in self._borrowers:
            try:
                step.command.group = step.groups[key_in(numbers)]
            except KeyError:
                step.command.group = self._new_group(step, key_in(numbers), leases)
        context.recorder.dispatch(self._commands)
        return leases

    def needed(self, storage: Storage) -> list[int]:
        """The bytes of each part of an output or of a scratch tensor, at the present sizes."""
        return [self._sizes[place] for place in self._bytes[storage]]

    def move(self) -> None:
        """Take the pool's present buffers, so that no later run has to."""
        if self._scratch is not None:
            self._settle_in(self._pool.take(self, [buffer.size for buffer in self._scratch]))

    def _new_group(self, step: Step, key: Any, leases: dict[Storage, Lease]) -> Any:
        self._most_trips = max(self._most_trips, self._trips)
        brought = [leases[storage].buffers[part] for storage, part in self._lent]
        return step.add_group(key, self._buffers, brought, self._most_trips)

    def _places(self, values: Iterable[Dim]) -> list[int]:
        return [self._dims.setdefault(value, len(self._dims)) for value in values]

    def _picker(self, values: Iterable[Dim]) -> itemgetter[Any]:
        return itemgetter(*self._places(values))

    def _bind(self, context: Context) -> list[Step]:
        """Shaders with the same sizes share a range of the uniform buffer."""
        memory, offsets, places = self.plan.memory, dict[tuple[Dim | str, ...], int](), list[int]()
        for _, shader in memory.shaders.steps:
            if shader.sizes and shader.sizes not in offsets:
                offsets[shader.sizes] = 4 * len(places)
                words = [
                    context.faults.number(n) if isinstance(n, str) else n for n in shader.sizes
                ]
                places += self._places(words + [0] * (-len(words) % (UNIFORM_ALIGNMENT // 4)))
        self._words, ranges = np.array(places, np.intp), {}
        if offsets:
            buffer = context.recorder.device.buffer(4 * len(places), UNIFORM | COPY_DST)
            ranges = {
                sizes: (buffer, at, -(-len(sizes) // 4) * 16) for sizes, at in offsets.items()
            }
            self._uniforms = buffer
        lent = {part: number for number, part in enumerate(self._lent)}
        return [Step(d, s, context, ranges.get(s.sizes), lent) for d, s in memory.shaders.steps]

    def _resize(self, context: Context, symbols: tuple[int, ...]) -> None:
        self._symbols = None  # Until all is in place, in case we are stopped.
        self._sizes = sizes = self._evaluate(*symbols)
        self._ending_sizes = self._evaluate_ending(*symbols)
        slots = zip(self._slots, self._scratch or (), strict=False)
        if self._scratch is None or any(sizes[n] > b.size for slot, b in slots for n in slot):
            del slots
            self._allocate()
        if self._uniforms:
            words = np.array([size % 2**32 for size in sizes], np.uint32)[self._words]
            context.recorder.write(self._uniforms, words)
        for step, pick in self._counted:
            if (size := pick(sizes)) != step.size:
                step.resize(size)
        self._commands = [step.command for step in self.steps if step.command.columns]
        self._wanted = [(s, ring, self.needed(s)) for s, ring in self._rings.items()]
        self._symbols = symbols

    def _allocate(self) -> None:
        """What is outgrown is let go of first, so that it does not add to the peak."""
        sizes = [max(self._sizes[place] for place in slot) for slot in self._slots]
        ample = [b for b, size in zip(self._scratch or (), sizes, strict=False) if b.size >= size]
        self._scratch, self._buffers = None, {}
        for step in self.steps:
            step.unbind()
        self._settle_in(self._pool.take(self, sizes))
        del ample

    def _settle_in(self, scratch: list[Buffer]) -> None:
        if scratch == self._scratch:
            return
        before, symbols = self._buffers, self._symbols
        self._scratch = self._symbols = None  # Until all is in place, in case we are stopped.
        self._buffers = {
            (storage, part): buffer
            for storage, lease in self.weights.items()
            for part, buffer in enumerate(lease.buffers)
        }
        for slot, buffer in zip(self.plan.memory.slots, scratch, strict=True):
            self._buffers.update(dict.fromkeys(slot, buffer))
        for step in self.steps:
            if not before or any(before.get(x) is not self._buffers.get(x) for x in step.parts):
                stops.check()
                step.bind(self._buffers)
        self._scratch, self._symbols = scratch, symbols


def stored(
    x: Tensor, context: Context, *arguments: OnDevice, guards: Guards | None = None
) -> Lease:
    """Compute one lowered tensor, with a plan that is used once and shares no scratch."""
    plan = compile_tensor(x, guards or Guards(), context.options)
    context = replace(context, pool=ScratchPool(context.pool.device, context.pool.part_bytes))
    executable = Executable(plan, context)
    leases = executable.record(context, plan.checker.traced, arguments)
    context.recorder.submit()
    return leases[executable.schedule.outputs[0]]
