"""Recorders that time each dispatch.

Apple's GPUs take no timestamps inside a pass, so each dispatch gets a pass of its own. That
keeps neighbours from overlapping, and their times add up to a little more than a plain run takes.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from wgonnx.gpu.device import Device
from wgonnx.gpu.queue import COPY_SRC
from wgonnx.gpu.recorder import Command, Recorder

QUERY_RESOLVE = 512
"""WebGPU's usage flag for a buffer that receives timestamps."""
PASSES_PER_READ = 1024


class Lap(NamedTuple):
    """When a dispatch ran, in seconds from an arbitrary moment."""

    dispatch: Any
    start: float
    seconds: float


class Stopwatch(Recorder):
    """Waits for each dispatch. Any device can do that, but the wait counts towards the time."""

    clock = "host clock"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._laps: list[Lap] = []

    def dispatch(self, commands: Iterable[Command]) -> None:
        self.wait()
        for command in commands:
            start = time.perf_counter()
            super().dispatch([command])
            self.wait()
            self._laps.append(Lap(command.dispatch, start, time.perf_counter() - start))

    def laps(self) -> list[Lap]:
        """Everything that was dispatched so far, in order."""
        return self._laps


class GpuStopwatch(Stopwatch):
    """Has the GPU note when each pass begins and ends."""

    clock = "GPU timestamps"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._queries = device.raw.create_query_set(type="timestamp", count=2 * PASSES_PER_READ)
        self._stamps = device.buffer(16 * PASSES_PER_READ, QUERY_RESOLVE | COPY_SRC)
        self._tick = _seconds_per_tick(device)
        self._epoch: int | None = None
        self._current: Any = None
        self._passes: list[Any] = []

    def dispatch(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self._current = command.dispatch
            Recorder.dispatch(self, [command])
            self._open()  # Ends the pass.

    def laps(self) -> list[Lap]:
        self._collect()
        return self._laps

    def _begin_pass(self) -> Any:
        if len(self._passes) == PASSES_PER_READ:
            self._collect()
        first = 2 * len(self._passes)
        self._passes.append(self._current)
        return self._open().begin_compute_pass(
            timestamp_writes={
                "query_set": self._queries,
                "beginning_of_pass_write_index": first,
                "end_of_pass_write_index": first + 1,
            }
        )

    def _collect(self) -> None:
        passes, self._passes = self._passes, []
        if not passes:
            return
        self.wait()
        stamps = np.empty((len(passes), 2), np.uint64)
        self._open().resolve_query_set(self._queries, 0, stamps.size, self._stamps.raw, 0)
        self.read([(self._stamps, stamps)])
        for dispatch, (begin, end) in zip(passes, stamps.tolist(), strict=True):
            self._epoch = begin if self._epoch is None else self._epoch
            start, ticks = begin - self._epoch, max(end - begin, 0)
            self._laps.append(Lap(dispatch, start * self._tick, ticks * self._tick))


def stopwatch_for(device: Device) -> Stopwatch:
    return GpuStopwatch(device) if "timestamp-query" in device.features else Stopwatch(device)


def _seconds_per_tick(device: Device) -> float:
    # A tick is a nanosecond on some GPUs and 80 on others, and wgpu-py has no public way to ask.
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(device.raw.queue._internal)) * 1e-9
