"""One dispatch on a device: its pipeline, its bind groups, and its command for given sizes."""

from __future__ import annotations

import weakref
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from wgonnx.compiler.memory import Part
from wgonnx.errors import InternalError
from wgonnx.gpu.device import Buffer
from wgonnx.gpu.pipelines import Layout
from wgonnx.gpu.recorder import WORK_PER_BYTE, WORK_PER_COMMAND, Command
from wgonnx.runtime.context import Context
from wgonnx.runtime.values import Lease
from wgonnx.tensor import Dim
from wgonnx.tensor.core import nodes_text
from wgonnx.wgsl.shader import GRID_WIDTH, Dispatch, Shader
from wgonnx.wgsl.storage import Storage

CACHED_BIND_GROUPS = 8
"""For each dispatch whose buffers change between runs. A loop's body has one more per trip."""
SUBMITS_PER_SLICE = 8
"""A dispatch is sliced only past so many submits' worth of work: small slices idle a big GPU."""


class Step:
    """`sizes` is its part of the uniforms. The buffers of `lent` are known only in each run."""

    def __init__(
        self,
        dispatch: Dispatch,
        shader: Shader,
        context: Context,
        sizes: tuple[Buffer, int, int] | None,
        lent: Container[Storage],
    ) -> None:
        self.dispatch, self.shader, self._sizes = dispatch, shader, sizes
        self._device, self._flag = (
            context.recorder.device,
            [context.faults.flag] * shader.has_faults,
        )
        self._parts = [(s, part) for s, _ in shader.buffers for part in range(s.parts)]
        self.lent = [(storage, part) for storage, part in self._parts if storage in lent]
        writable = [writes for storage, writes in shader.buffers for _ in range(storage.parts)]
        writable += [True] * shader.has_faults
        self.layout = Layout(
            bool(sizes), tuple(writable), shader.has_steps, dispatch.kernel.in_range
        )
        try:
            self._pipeline = self._device.pipelines.get(dispatch.name, shader.source, self.layout)
        except InternalError as error:
            raise InternalError(f"{nodes_text(dispatch.origin)}: {error}") from error.__cause__
        self.groups: dict[tuple[weakref.ref[Buffer], ...], Any] = {}

    @property
    def counts(self) -> tuple[Dim, Dim, Dim]:
        """Its workgroups, steps and work, whose values `command` takes."""
        kernel, traffic = self.dispatch.kernel, sum(s.bytes for s, _ in self.shader.buffers)
        work = kernel.work + WORK_PER_BYTE * traffic + WORK_PER_COMMAND
        return kernel.workgroups, kernel.steps, work

    def command(self, group: Any, workgroups: int, steps: int, work: int) -> Command:
        device, pipeline = self._device, self._pipeline
        columns, rows = min(workgroups, GRID_WIDTH), -(-workgroups // GRID_WIDTH)
        repeats = (steps, 1) if self.layout.has_steps else None
        slices = min(-(-work // (SUBMITS_PER_SLICE * device.work_per_submit)), workgroups)
        if slices > 1:
            layout = replace(self.layout, has_steps=True)
            pipeline = device.pipelines.get(self.dispatch.name, self.shader.sliced_source, layout)
            columns, rows = min(-(-workgroups // min(slices, GRID_WIDTH)), GRID_WIDTH), 1
            repeats, work = (steps, -(-workgroups // columns)), work * columns // workgroups
        return Command(pipeline, group, columns, rows, repeats, work, self.dispatch)

    def group(self, own: Mapping[Part, Buffer], leases: Mapping[Storage, Lease], trips: int) -> Any:
        """The bind group of the plan's `own` buffers and those of this run."""
        lent = {(storage, part): leases[storage].buffers[part] for storage, part in self.lent}
        if (group := self.groups.get(tuple(map(weakref.ref, lent.values())))) is None:
            buffers = [lent.get(part) or own[part] for part in self._parts]
            group = self._device.bind_group(self.layout, self._sizes, buffers + self._flag)
            if len(self.groups) >= CACHED_BIND_GROUPS + trips:
                self.groups.clear()
            # A bind group keeps its buffers' memory alive, so it must go when they do.
            forget = partial(_forget, weakref.ref(self))
            self.groups[tuple(weakref.ref(buffer, forget) for buffer in lent.values())] = group
        return group


def _forget(owner: weakref.ref[Step], dead: weakref.ref[Buffer]) -> None:
    if (step := owner()) is not None:
        for key in [key for key in list(step.groups) if dead in key]:
            step.groups.pop(key, None)
