"""Recorders that time each dispatch.

Apple's GPUs take no timestamps inside a pass, so each dispatch gets a pass of its own. That
keeps neighbours from overlapping, and their times add up to a little more than a plain run takes.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from wgonnx.gpu.calls import Command, Encoder
from wgonnx.gpu.device import Device
from wgonnx.gpu.queue import COPY_SRC
from wgonnx.gpu.recorder import MAX_PASSES, Recorder

QUERY_RESOLVE = 512
"""WebGPU's usage flag for a buffer that receives timestamps."""
MAX_QUERIES = 4096
"""WebGPU's limit. A pass takes two, and a dispatch that is sliced takes several passes."""
PASSES_PER_READ = 256

_without_timestamps: WeakSet[Device] = WeakSet()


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

    def dispatch(self, commands: Sequence[Command]) -> None:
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
        self._queries = device.raw.create_query_set(type="timestamp", count=MAX_QUERIES)
        self._stamps = device.buffer(8 * MAX_QUERIES, QUERY_RESOLVE | COPY_SRC)
        self._tick = _seconds_per_tick(device)
        self._epoch: int | None = None
        self._current: Any = None
        self._timed: list[Any] = []

    def dispatch(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if len(self._timed) >= PASSES_PER_READ:
                self._collect()
            self._current = command.dispatch
            Recorder.dispatch(self, [command])
            self._current = None
            self._between_passes()
            if self._passes >= MAX_PASSES:
                self.submit()

    def laps(self) -> list[Lap]:
        self._collect()
        return self._laps

    def _new_encoder(self) -> Encoder:
        return Encoder(self.device.raw)

    def _begin_pass(self, encoder: Encoder) -> None:
        first = 2 * len(self._timed)
        if self._current is None or first == MAX_QUERIES:
            encoder.begin_pass()
            return
        self._timed.append(self._current)
        places = {"beginning_of_pass_write_index": first, "end_of_pass_write_index": first + 1}
        encoder.begin_pass(timestamp_writes={"query_set": self._queries, **places})

    def _collect(self) -> None:
        timed, self._timed = self._timed, []
        if not timed:
            return
        self.wait()
        stamps = np.empty((len(timed), 2), np.uint64)
        encoder = self._between_passes().raw
        encoder.resolve_query_set(self._queries, 0, stamps.size, self._stamps.raw, 0)
        self.read([(self._stamps, stamps.reshape(-1).view(np.uint8))])
        for dispatch, (begin, end) in zip(timed, stamps.tolist(), strict=True):
            self._epoch = begin if self._epoch is None else self._epoch
            start, ticks = begin - self._epoch, max(end - begin, 0)
            self._laps.append(Lap(dispatch, start * self._tick, ticks * self._tick))


def time_with_a_working_clock(
    device: Device, measure: Callable[[Stopwatch], list[Lap]]
) -> tuple[str, list[Lap]]:
    """The clock and the laps. Some drivers offer timestamps that are all zero, as on macOS 26."""
    if "timestamp-query" in device.features and device not in _without_timestamps:
        laps = measure(GpuStopwatch(device))
        if not laps or any(lap.seconds for lap in laps):
            return GpuStopwatch.clock, laps
        _without_timestamps.add(device)
    return Stopwatch.clock, measure(Stopwatch(device))


def _seconds_per_tick(device: Device) -> float:
    # A tick is a nanosecond on some GPUs and 80 on others, and wgpu-py has no public way to ask.
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(device.raw.queue._internal)) * 1e-9
