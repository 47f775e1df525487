"""One dispatch on a device: its pipelines, its bind groups, and its command for given sizes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from wgonnx import stops
from wgonnx.compiler.memory import Part
from wgonnx.errors import InternalError
from wgonnx.gpu.calls import Command
from wgonnx.gpu.device import Buffer
from wgonnx.gpu.pace import WORK_PER_BYTE, WORK_PER_COMMAND
from wgonnx.gpu.pipelines import Layout
from wgonnx.gpu.recorder import most_slices
from wgonnx.runtime.context import Context
from wgonnx.tensor import Dim
from wgonnx.tensor.core import nodes_text
from wgonnx.wgsl.shader import GRID_WIDTH, Dispatch, Shader

CACHED_BIND_GROUPS = 8
"""For each dispatch whose buffers change between runs. A loop's body has one more per trip."""


def layout_of(dispatch: Dispatch, shader: Shader) -> Layout:
    writable = [writes for storage, writes in shader.buffers for _ in range(storage.parts)]
    writable += [True] * shader.has_faults
    return Layout(bool(shader.sizes), tuple(writable), shader.has_steps, dispatch.kernel.in_range)


class Step:
    """`sizes` is its part of the uniforms. `lent` numbers the parts that each run brings along."""

    def __init__(
        self,
        dispatch: Dispatch,
        shader: Shader,
        context: Context,
        sizes: tuple[Buffer, int, int] | None,
        lent: Mapping[Part, int],
    ) -> None:
        stops.check()
        self.dispatch, self.shader, self._sizes = dispatch, shader, sizes
        self._device, self._layout = context.recorder.device, layout_of(dispatch, shader)
        self._flag = [context.faults.flag] * shader.has_faults
        self.parts = [(s, part) for s, _ in shader.buffers for part in range(s.parts)]
        self._lent = {part: lent[part] for part in self.parts if part in lent}
        self.key_in: Callable[[Sequence[int]], Hashable] | None = None
        """Finds its key in `groups` among the numbers of a run's buffers, if it binds any."""
        if self._lent:
            self.key_in = itemgetter(*self._lent.values())
        self.groups: dict[Hashable, Any] = {}
        self._bound: dict[Hashable, dict[Part, weakref.ref[Buffer]]] = {}
        try:
            self._whole = self._device.pipelines.get(dispatch.name, shader.source, self._layout)
        except InternalError as error:
            raise InternalError(f"{nodes_text(dispatch.origin)}: {error}") from error.__cause__
        self._sliced: Any = None
        self.command = Command(self._whole, None, dispatch=dispatch)
        self.size: tuple[int, ...] = ()
        """The values of `counts` that the command is for."""

    @property
    def counts(self) -> tuple[Dim, Dim, Dim]:
        """Its workgroups, steps and work."""
        kernel, traffic = self.dispatch.kernel, sum(s.bytes for s, _ in self.shader.buffers)
        work = kernel.work + self.shader.fused_work + WORK_PER_BYTE * traffic + WORK_PER_COMMAND
        return kernel.workgroups, kernel.steps, work

    def resize(self, size: tuple[int, ...]) -> None:
        (workgroups, steps, work), command, pace = size, self.command, self._device.queue.pace
        command.columns = min(GRID_WIDTH, workgroups)
        command.rows, command.work = -(-workgroups // GRID_WIDTH), work
        if work > pace.whole and workgroups > 1:
            layout, source = replace(self._layout, has_steps=True), self.shader.sliced_source
            self._sliced = self._device.pipelines.get(self.dispatch.name, source, layout)
            self._device.step_numbers(most_slices(work, workgroups, pace.least))
            command.pipeline, command.steps, command.sliceable = self._sliced, steps, workgroups
        else:
            command.pipeline, command.sliceable = self._whole, 0
            command.steps = steps if self._layout.has_steps else None
        self.size = size

    def bind(self, own: Mapping[Part, Buffer]) -> None:
        """Take these as the plan's own buffers, in all the bind groups that it has."""
        if not self._lent:
            self.command.group = self._group(own, {})
        for key, references in list(self._bound.items()):
            lent = {part: buffer for part, ref in references.items() if (buffer := ref())}
            if len(lent) == len(references):
                self.groups[key] = self._group(own, lent)

    def unbind(self) -> None:
        self.command.group = None
        self.groups.clear()
        self._bound.clear()

    def add_group(
        self, key: Hashable, own: Mapping[Part, Buffer], brought: Sequence[Buffer], trips: int
    ) -> Any:
        """The bind group of the plan's own buffers and those that this run has brought."""
        if len(self.groups) >= CACHED_BIND_GROUPS + trips:
            self.unbind()
        lent = {part: brought[number] for part, number in self._lent.items()}
        # A bind group keeps its buffers' memory alive, so it must go when they do.
        forget = partial(_forget, weakref.ref(self), key)
        self._bound[key] = {part: weakref.ref(buffer, forget) for part, buffer in lent.items()}
        group = self.groups[key] = self._group(own, lent)
        return group

    def _group(self, own: Mapping[Part, Buffer], lent: Mapping[Part, Buffer]) -> Any:
        buffers = [lent.get(part) or own[part] for part in self.parts]
        return self._device.bind_group(self._layout, self._sizes, buffers + self._flag)


def _forget(owner: weakref.ref[Step], key: Hashable, _: object) -> None:
    if (step := owner()) is not None:
        step._bound.pop(key, None)
        if step.groups.pop(key, None) is step.command.group:
            step.command.group = None
