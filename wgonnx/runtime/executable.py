"""A schedule made ready for a device, with its pipelines, buffers and bind groups.

Pipelines are built once. When sizes change, only uniforms are rewritten. Buffers, and with them
bind groups, are rebuilt when a tensor outgrows them, and then with room to grow further.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wgonnx.compiler import memory
from wgonnx.compiler.fuse import Schedule, fuse
from wgonnx.compiler.guards import Guards
from wgonnx.compiler.memory import Part
from wgonnx.gpu.device import UNIFORM_ALIGNMENT, Buffer, Layout
from wgonnx.gpu.queue import COPY_DST, UNIFORM
from wgonnx.gpu.recorder import WORK_PER_BYTE, WORK_PER_COMMAND, Command
from wgonnx.progress import progress
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.values import Leaf, Lease, OnDevice, OnHost
from wgonnx.tensor import Dim, Tensor, dim
from wgonnx.tensor.leaves import Input
from wgonnx.wgsl.shader import GRID_WIDTH, Dispatch, Shader
from wgonnx.wgsl.storage import Storage

CACHED_BIND_GROUPS = 8
"""For each dispatch whose buffers change between runs. A loop's body has one more per trip."""
SUBMITS_PER_SLICE = 8
"""A dispatch is sliced only past so many submits' worth of work: small slices idle a big GPU."""


@dataclass(eq=False)
class Step:
    dispatch: Dispatch
    shader: Shader
    pipeline: Any
    layout: Layout
    parts: list[Part]
    lent: list[Part]
    """The parts whose buffers are only known once a run starts."""
    uniforms: tuple[int, int]
    """Where its sizes lie in the uniform buffer, in words: the start and the count."""
    numbers: tuple[int, int, int]
    """Where to find its workgroups, steps and work among the evaluated sizes."""
    groups: dict[tuple[weakref.ref[Buffer], ...], Any] = field(default_factory=dict)


class Executable:
    """`on_host` has the numbers of the inputs that will arrive as arrays."""

    def __init__(
        self, machine: Machine, schedule: Schedule, guards: Guards, on_host: Collection[int]
    ) -> None:
        self.machine, self.schedule = machine, schedule
        self._dims: dict[Dim, int] = {}
        self._words: list[int] = []
        self._ranges: dict[tuple[Dim, ...], int] = {}

        used = dict.fromkeys(s for _, shader in schedule.steps for s, _ in shader.buffers)
        inputs = {s: s.tensor.number for s in used if isinstance(s.tensor, Input)}
        self._feeds = {s: number for s, number in inputs.items() if number in on_host}
        self._borrowed = {s: number for s, number in inputs.items() if number not in on_host}
        self._rings = {s: Ring(machine, halved=s.halved) for s in schedule.outputs}
        weights = [storage for storage in used if storage.weight]
        with progress("Loading weights", sum(int(s.bytes) for s in weights)) as advance:
            self._weights = {s: machine.weight(s, self._precompute, advance) for s in weights}
        self.slots = memory.share(schedule, apart={*self._borrowed, *self._rings})
        self._bytes = {
            storage: [self._number(storage.part_size(part)) for part in range(storage.parts)]
            for storage in used
        }
        self.steps = [self._prepare(dispatch, shader) for dispatch, shader in schedule.steps]
        self._may_fault = any(shader.has_faults for _, shader in schedule.steps)
        self._evaluate = guards.evaluator(list(self._dims))
        self._first = tuple(guards.symbols.values())

        self._uniforms: Buffer | None = None
        if self._words:
            self._uniforms = machine.device.buffer(4 * len(self._words), UNIFORM | COPY_DST)
        self._symbols: tuple[int, ...] | None = None
        self._sizes: list[int] = []
        self._ample: list[int] = []
        self._run = self._trips = self._most_trips = 0
        self._scratch: list[Buffer] | None = None
        self._buffers: dict[Part, Buffer] = {}
        self._commands: list[tuple[Step, Command]] = []

    def run(
        self, symbols: tuple[int, ...], arguments: Sequence[Leaf], given: Mapping[int, Lease]
    ) -> list[Lease]:
        """Record one run, and return the buffers of the outputs. Some of those may be `given`."""
        machine = self.machine
        self._trips = self._trips + 1 if self._run == machine.runs else 0
        self._run, self._most_trips = machine.runs, max(self._most_trips, self._trips)
        if symbols != self._symbols:
            self._resize(symbols)
        placed = {self.schedule.outputs[number]: lease for number, lease in given.items()}
        leases = {
            storage: ring.take(self._needed(storage), self._roomy(storage))
            for storage, ring in self._rings.items()
            if storage not in placed
        }
        machine.spoil(self._scratch or ())
        machine.spoil(buffer for lease in leases.values() for buffer in lease.buffers)
        leases.update(placed)
        for storage, number in self._feeds.items():
            feed = arguments[number]
            assert isinstance(feed, OnHost)
            buffers = [self._buffers[storage, part] for part in range(storage.parts)]
            machine.upload(buffers, storage.encode(feed.array))
        for storage, number in self._borrowed.items():
            argument = arguments[number]
            assert isinstance(argument, OnDevice)
            leases[storage] = machine.plain(argument)
        machine.may_fault |= self._may_fault
        machine.recorder.dispatch(
            [
                command._replace(bind_group=self._group(step, leases)) if step.lent else command
                for step, command in self._commands
            ]
        )
        return [leases[storage] for storage in self.schedule.outputs]

    def pool_use(self) -> tuple[int, int]:
        """In the last run, the bytes that the shared buffers needed, and the most alive at once."""
        alive = [0] * len(self.steps)
        pooled = {storage for slot in self.slots for storage, _ in slot.parts}
        for storage, (first, last) in memory.lifetimes(self.schedule).items():
            for step in range(first, last + 1) if storage in pooled else ():
                alive[step] += sum(self._needed(storage))
        shared = sum(max(self._needed(s)[part] for s, part in slot.parts) for slot in self.slots)
        return shared, max(alive, default=0)

    def _number(self, value: Dim) -> int:
        return self._dims.setdefault(value, len(self._dims))

    def _prepare(self, dispatch: Dispatch, shader: Shader) -> Step:
        machine, kernel = self.machine, dispatch.kernel
        parts = [(storage, part) for storage, _ in shader.buffers for part in range(storage.parts)]
        writable = [writes for storage, writes in shader.buffers for _ in range(storage.parts)]
        sizes = tuple(machine.fault_number(s) if isinstance(s, str) else s for s in shader.sizes)
        if sizes and sizes not in self._ranges:
            self._ranges[sizes] = len(self._words)
            spare = [0] * (-len(sizes) % (UNIFORM_ALIGNMENT // 4))
            self._words += map(self._number, [*sizes, *spare])
        writable += [True] * shader.has_faults
        layout = Layout(bool(sizes), tuple(writable), shader.has_steps, kernel.in_range)
        traffic = sum(storage.bytes for storage, _ in shader.buffers)
        work = kernel.work + WORK_PER_BYTE * traffic + WORK_PER_COMMAND
        return Step(
            dispatch,
            shader,
            machine.device.pipeline(dispatch.name, shader.source, layout),
            layout,
            parts,
            lent=[part for part in parts if part[0] in self._rings or part[0] in self._borrowed],
            uniforms=(self._ranges.get(sizes, 0), len(sizes)),
            numbers=(
                self._number(kernel.workgroups),
                self._number(kernel.steps),
                self._number(work),
            ),
        )

    def _precompute(self, constant: Tensor) -> Lease:
        guards = Guards()
        with dim.consulting(guards):
            schedule = fuse([constant], self.machine.target, precompute=False)
            return Executable(self.machine, schedule, guards, ()).run((), (), {})[0]

    def _resize(self, symbols: tuple[int, ...]) -> None:
        self._symbols = None  # Until all is in place, in case we are interrupted.
        self._sizes = sizes = self._evaluate(*symbols)
        # A size that has changed once will change again, so it is rounded up to a power of two.
        rounded = [
            now if now == first else 1 << (now - 1).bit_length()
            for now, first in zip(symbols, self._first, strict=True)
        ]
        try:
            self._ample = self._evaluate(*rounded)
        except ZeroDivisionError:  # The guards say nothing about the rounded values.
            self._ample = sizes
        needed = [max(sizes[self._bytes[s][part]] for s, part in slot.parts) for slot in self.slots]
        if self._scratch is None or any(
            b.size < n for b, n in zip(self._scratch, needed, strict=True)
        ):
            self._allocate()
        if self._uniforms:
            words = np.array([size % 2**32 for size in sizes], np.uint32)[self._words]
            self.machine.recorder.write(self._uniforms, words)
        busy = [step for step in self.steps if sizes[step.numbers[0]]]
        self._commands = [(step, self._command(step)) for step in busy]
        self._symbols = symbols

    def _command(self, step: Step) -> Command:
        device = self.machine.device
        workgroups, steps, work = (self._sizes[number] for number in step.numbers)
        pipeline, group = step.pipeline, None if step.lent else self._group(step, {})
        columns, rows = min(workgroups, GRID_WIDTH), -(-workgroups // GRID_WIDTH)
        repeats = (steps, 1) if step.layout.has_steps else None
        slices = min(-(-work // (SUBMITS_PER_SLICE * device.work_per_submit)), workgroups)
        if slices > 1:
            layout = replace(step.layout, has_steps=True)
            pipeline = device.pipeline(step.dispatch.name, step.shader.sliced_source, layout)
            columns, rows = min(-(-workgroups // min(slices, GRID_WIDTH)), GRID_WIDTH), 1
            repeats, work = (steps, -(-workgroups // columns)), work * columns // workgroups
        return Command(pipeline, group, columns, rows, repeats, work, step.dispatch)

    def _allocate(self) -> None:
        self._scratch, self._buffers, self._commands = None, {}, []
        for step in self.steps:
            step.groups.clear()
        sizes = [max(self._roomy(s)[part] for s, part in slot.parts) for slot in self.slots]
        scratch = self.machine.scratch(sizes)
        for slot, buffer in zip(self.slots, scratch, strict=True):
            self._buffers.update(dict.fromkeys(slot.parts, buffer))
        for storage, lease in self._weights.items():
            self._buffers.update({(storage, n): b for n, b in enumerate(lease.buffers)})
        self._scratch = scratch

    def _needed(self, storage: Storage) -> list[int]:
        return [self._sizes[number] for number in self._bytes[storage]]

    def _roomy(self, storage: Storage) -> list[int]:
        return [
            max(self._sizes[number], min(self._ample[number], storage.part_bytes))
            for number in self._bytes[storage]
        ]

    def _group(self, step: Step, leases: dict[Storage, Lease]) -> Any:
        lent = {(storage, part): leases[storage].buffers[part] for storage, part in step.lent}
        groups = step.groups
        if (group := groups.get(tuple(map(weakref.ref, lent.values())))) is None:
            buffers = [lent.get(part) or self._buffers[part] for part in step.parts]
            buffers += [self.machine.fault_flag] * step.shader.has_faults
            start, count = step.uniforms
            sizes = None
            if count and self._uniforms:
                sizes = self._uniforms, 4 * start, -(-count // 4) * 16
            group = self.machine.device.bind_group(step.layout, sizes, buffers)
            if len(groups) >= CACHED_BIND_GROUPS + self._most_trips:
                groups.clear()
            # A bind group keeps its buffers' memory alive, so it must go when they do.
            forget = _forgetting(weakref.ref(step))
            groups[tuple(weakref.ref(buffer, forget) for buffer in lent.values())] = group
        return group


def _forgetting(owner: weakref.ref[Step]) -> Any:
    def forget(dead: weakref.ref[Buffer]) -> None:
        if (step := owner()) is not None:
            for key in [key for key in list(step.groups) if dead in key]:
                step.groups.pop(key, None)

    return forget
