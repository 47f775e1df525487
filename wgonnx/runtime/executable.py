"""A plan that is bound to a device, ready to replay.

Pipelines are built once. When sizes change, only uniforms are rewritten. Buffers, and with them
bind groups, are rebuilt when a tensor outgrows them, and then with capacity to grow further.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wgonnx.compiler.guards import Guards
from wgonnx.compiler.memory import Part
from wgonnx.compiler.plan import Made, Passed, Plan
from wgonnx.compiler.signature import Fixed
from wgonnx.compiler.stages import compile_tensor
from wgonnx.gpu.device import UNIFORM_ALIGNMENT, Buffer
from wgonnx.gpu.queue import COPY_DST, UNIFORM
from wgonnx.gpu.recorder import Command
from wgonnx.runtime.context import Context
from wgonnx.runtime.pool import ScratchPool
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.steps import Step
from wgonnx.runtime.values import Datum, Lease, OnDevice, OnHost
from wgonnx.tensor import Dim, Tensor, dtypes
from wgonnx.tensor.sequences import map_leaves
from wgonnx.wgsl.storage import Storage


class Executable:
    def __init__(self, plan: Plan, context: Context) -> None:
        self.plan, memory, pool = plan, plan.memory, context.pool
        self.schedule = schedule = memory.shaders.schedule
        self.rings: dict[str | int, Ring] = defaultdict(lambda: Ring(pool))
        """For the host's work at its pause."""
        self._outputs = {s: Ring(pool, halved=s.halved) for s in schedule.outputs}
        compute = partial(stored, context=context)
        self.weights = context.weights.load(memory.weights, context.transfers, compute)

        self._dims: dict[Dim, int] = {}
        """Every size that a run needs, with its place in `_sizes`."""
        self._words: list[int] = []
        self._uniforms: Buffer | None = None
        self.steps = self._bind(context)
        self._counts = [self._places(step.counts) for step in self.steps]
        self._bytes = {
            storage: self._places(map(storage.part_size, range(storage.parts)))
            for storage in (*self._outputs, *(s for slot in memory.slots for s, _ in slot))
        }
        self._appends = [(*append[:2], self._places(append[2:])) for append in schedule.appends]
        self._may_fault = any(step.shader.has_faults for step in self.steps)
        self._evaluate = plan.checker.evaluator(self._dims)
        self._evaluate_ending = plan.checker.evaluator(plan.ending.dims)

        self._symbols: tuple[int, ...] | None = None
        self._sizes: list[int] = []
        self._ending_sizes: list[int] = []
        self._rounded: list[int] = []
        self._run = self._trips = self._most_trips = 0
        self._scratch: list[Buffer] | None = None
        self._buffers: dict[Part, Buffer] = {}
        self._commands: list[tuple[Step, Command]] = []

    def run(
        self, context: Context, symbols: tuple[int, ...], arguments: Sequence[Any]
    ) -> tuple[list[Datum], dict[str, Datum]]:
        """Record one run. Returns its results, and the values that are alive at its pause."""
        leases = self.record(context, symbols, arguments)
        sizes, ending = self._ending_sizes, self.plan.ending

        def value(recipe: Fixed | Passed | Made) -> Any:
            if not isinstance(recipe, Made):
                return recipe if isinstance(recipe, Fixed) else arguments[recipe.argument]
            dtype, shape, labels, source = recipe
            if isinstance(source, int):
                return OnDevice(leases[source], dtype, tuple(sizes[shape]), labels)
            if source is None:
                return OnHost(np.empty(sizes[shape], dtype), labels)
            elements = dtypes.wrapped(sizes[source], dtype).reshape(sizes[shape])
            return OnHost(elements, labels, is_sizes=True)

        alive = {name: map_leaves(value, recipes) for name, recipes in ending.alive.items()}
        return map_leaves(value, ending.results), alive

    def record(
        self, context: Context, symbols: tuple[int, ...], arguments: Sequence[Any]
    ) -> list[Lease]:
        """Record the dispatches, and return the buffers of the schedule's outputs."""
        transfers, memory, outputs = context.transfers, self.plan.memory, self.schedule.outputs
        self._trips = self._trips + 1 if self._run == context.pool.runs else 0
        self._run, self._most_trips = context.pool.runs, max(self._most_trips, self._trips)
        if symbols != self._symbols:
            self._resize(context, symbols)
        extended = {
            outputs[output]: transfers.extend(arguments[argument], *self._values(places))
            for output, argument, places in self._appends
        }
        leases = {
            storage: ring.take(self.needed(storage), self._capacity(storage))
            for storage, ring in self._outputs.items()
            if storage not in extended
        }
        transfers.poison(self._scratch or ())
        transfers.poison(buffer for lease in leases.values() for buffer in lease.buffers)
        leases |= extended
        for storage, number in memory.uploaded.items():
            buffers = [self._buffers[storage, part] for part in range(storage.parts)]
            transfers.upload(buffers, storage.encode(arguments[number].array))
        for storage, number in memory.borrowed.items():
            leases[storage] = transfers.plain(arguments[number])
        if self._may_fault:
            context.faults.expect()
        bound = self._buffers, leases, self._most_trips
        context.recorder.dispatch(
            [
                command._replace(bind_group=step.group(*bound)) if step.lent else command
                for step, command in self._commands
            ]
        )
        return [leases[storage] for storage in outputs]

    def needed(self, storage: Storage) -> list[int]:
        """The bytes of each part of an output or of a scratch tensor, at the present sizes."""
        return self._values(self._bytes[storage])

    def _capacity(self, storage: Storage) -> list[int]:
        limit, rounded = storage.part_bytes, self._rounded
        return [max(self._sizes[n], min(rounded[n], limit)) for n in self._bytes[storage]]

    def _places(self, values: Iterable[Dim]) -> list[int]:
        return [self._dims.setdefault(value, len(self._dims)) for value in values]

    def _values(self, places: Iterable[int]) -> list[int]:
        return [self._sizes[place] for place in places]

    def _bind(self, context: Context) -> list[Step]:
        """Shaders with the same sizes share a range of the uniform buffer."""
        memory, offsets = self.plan.memory, dict[tuple[Dim | str, ...], int]()
        for _, shader in memory.shaders.steps:
            if shader.sizes and shader.sizes not in offsets:
                offsets[shader.sizes] = 4 * len(self._words)
                words = [
                    context.faults.number(n) if isinstance(n, str) else n for n in shader.sizes
                ]
                self._words += self._places(words + [0] * (-len(words) % (UNIFORM_ALIGNMENT // 4)))
        ranges = {}
        if offsets:
            buffer = context.recorder.device.buffer(4 * len(self._words), UNIFORM | COPY_DST)
            ranges = {
                sizes: (buffer, at, -(-len(sizes) // 4) * 16) for sizes, at in offsets.items()
            }
            self._uniforms = buffer
        lent = {*self._outputs, *memory.borrowed}
        return [Step(d, s, context, ranges.get(s.sizes), lent) for d, s in memory.shaders.steps]

    def _resize(self, context: Context, symbols: tuple[int, ...]) -> None:
        self._symbols = None  # Until all is in place, in case we are stopped.
        self._sizes, self._ending_sizes = self._evaluate(*symbols), self._evaluate_ending(*symbols)
        # A size that has changed once will change again, so it is rounded up to a power of two.
        pairs = zip(symbols, self.plan.checker.traced, strict=True)
        rounded = [now if now == first else 1 << (now - 1).bit_length() for now, first in pairs]
        try:
            self._rounded = self._evaluate(*rounded)
        except ZeroDivisionError:  # The guards say nothing about the rounded values.
            self._rounded = self._sizes
        if self._scratch is None or any(
            self._sizes[self._bytes[storage][part]] > buffer.size
            for slot, buffer in zip(self.plan.memory.slots, self._scratch, strict=True)
            for storage, part in slot
        ):
            self._allocate(context.pool)
        if self._uniforms:
            words = np.array([size % 2**32 for size in self._sizes], np.uint32)[self._words]
            context.recorder.write(self._uniforms, words)
        self._commands, sizes = [], self._sizes
        for step, (workgroups, steps, work) in zip(self.steps, self._counts, strict=True):
            if sizes[workgroups]:
                group = None if step.lent else step.group(self._buffers, {}, 0)
                command = step.command(group, sizes[workgroups], sizes[steps], sizes[work])
                self._commands.append((step, command))
        self._symbols = symbols

    def _allocate(self, pool: ScratchPool) -> None:
        self._scratch, self._buffers, self._commands = None, {}, []
        for step in self.steps:
            step.groups.clear()
        slots = self.plan.memory.slots
        scratch = pool.take([max(self._capacity(s)[part] for s, part in slot) for slot in slots])
        for slot, buffer in zip(slots, scratch, strict=True):
            self._buffers.update(dict.fromkeys(slot, buffer))
        for storage, lease in self.weights.items():
            self._buffers.update({(storage, n): b for n, b in enumerate(lease.buffers)})
        self._scratch = scratch


def stored(
    x: Tensor, context: Context, *arguments: OnDevice, guards: Guards | None = None
) -> Lease:
    """Compute one lowered tensor, with a plan that is used once."""
    plan = compile_tensor(x, guards or Guards(), context.options)
    (lease,) = Executable(plan, context).record(context, plan.checker.traced, arguments)
    context.recorder.submit()
    return lease
