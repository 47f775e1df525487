"""The one way to a device's queue, which all its sessions share, and the one way to wait for it.

Any error in a submit ends the process, so whatever can fail is made to fail in `finish` first.

macOS may kill a pass and still report success. So each pass ends by advancing a counter on the
device. Every readback brings that along as its receipt, and a count that is short gives it away.
"""

from __future__ import annotations

import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx import stops
from wgonnx.gpu.calls import Command, Encoder, Flight
from wgonnx.gpu.pace import Pace
from wgonnx.gpu.pipelines import Layout, Pipelines
from wgonnx.gpu.shortcuts import calls_for
from wgonnx.wgsl.library import SHADERS

# WebGPU's buffer usage flags, named here so that importing this module does not import wgpu.
MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE = 1, 4, 8, 64, 128

RECEIPT_BYTES = 16
SPINS = 200
"""A wait first polls so often without a pause: the shortest sleep is as long as a small run."""
NAP_SHARE, LONG_NAP_SECONDS, MAX_NAP_SECONDS = 1 / 32, 0.0005, 0.005
"""It then sleeps for this share of the time so far, which is the most that it can be late by.
Before a long sleep it looks whether it should stop."""
STUCK_SECONDS = 20
"""A device that ends no submit in so much waiting is lost. Watchdogs give up much sooner."""
GRACE_SECONDS = 0.5
"""What a device gets before it is dropped, if a wait for it has been given up."""
BUSY_SECONDS = 0.1
"""A software adapter may compile for minutes. It is not stuck while it uses so much CPU time,
which even a process of low priority gets on a busy computer."""


class StuckError(RuntimeError):
    """The device has stopped working, and its driver has not said so."""


def vouches_for(flight: Flight, receipt: memoryview) -> bool:
    """Whether all passes ran to their end, up to the last of this submit."""
    return int.from_bytes(receipt[:4], "little") == flight.passes


class Queue:
    def __init__(self, device: Any, pipelines: Pipelines, *, is_software: bool) -> None:
        self.calls, self.pace = calls_for(device), Pace()
        self.last: Flight | None = None
        self.fresh_bytes = 0
        """Of the buffers that were made since the device was last seen to be idle."""
        self._lock = threading.Lock()
        self._passes = 0
        self._counter = device.create_buffer(size=RECEIPT_BYTES, usage=STORAGE | COPY_SRC)
        layout = Layout(has_sizes=False, writable=(True,), has_steps=False)
        source = (SHADERS / "tick.wgsl").read_text(encoding="utf-8")
        group = pipelines.bind_group(layout, [(self._counter, 0, RECEIPT_BYTES)])
        self.tick = Command(pipelines.get("tick", source, layout), group)
        """The last command of every pass."""
        self._is_software = is_software
        self.stalled = 0.0
        """The seconds that were spent in waiting since a submit last ended."""
        self._looked = self._cpu_at_stall = 0.0
        self._cpu_of_waiters: dict[int, float] = {}
        self.runs_shaders = self._tries_a_pass(device)
        """False for a driver with no GPU under it, such as those that show what compilers make."""

    def _tries_a_pass(self, device: Any) -> bool:
        staging = device.create_buffer(size=RECEIPT_BYTES, usage=MAP_READ | COPY_DST)
        encoder = self.calls.encoder()
        encoder.begin_pass()
        encoder.dispatch([self.tick])
        encoder.end_pass()
        flight = self.submit(encoder, 1, 0, staging, RECEIPT_BYTES)
        self.wait(flight, since=0, maps=True)
        has_run = vouches_for(flight, self.calls.mapped(staging, RECEIPT_BYTES))
        self.calls.unmap(staging)
        return has_run

    def write(self, buffer: Any, offset: int, data: NDArray[np.uint8]) -> None:
        """Takes effect ahead of the next submit."""
        # A failed write loses the device. That must not happen between a finish and its submit.
        with self._lock:
            self.calls.write(buffer, offset, data)

    def submit(
        self, encoder: Encoder, passes: int, work: int, staging: Any = None, size: int = 0
    ) -> Flight:
        """With `staging`, its first `size` bytes are mapped, and begin with the receipt."""
        with self._lock:
            if staging is not None:
                encoder.copy(self._counter, 0, staging, 0, RECEIPT_BYTES)
            encoder.submit()
            self._passes += passes
            self.last = flight = Flight(work, time.monotonic(), self._passes % 2**32)
            if staging is None:
                self.calls.watch(flight)
            else:
                self.calls.map(staging, size, flight)
        return flight

    def wait(self, flight: Flight, *, since: float, maps: bool = False) -> float:
        """Until it has landed. It cannot have begun before `since`, which is what this returns for
        the next. News that came before we looked may be old, and says nothing of that."""
        begun, poll, polls = max(flight.sent, since), self.calls.poll, 0
        # Another thread's poll may have taken the news of a map, and not passed it on yet.
        while flight.landed is None and not (poll() and not maps) and flight.landed is None:
            if (polls := polls + 1) > SPINS:
                now = time.monotonic()
                if (nap := (now - begun) * NAP_SHARE) > LONG_NAP_SECONDS:
                    self._note_stall(now)
                    stops.check()
                    nap = min(nap, MAX_NAP_SECONDS)
                time.sleep(nap)
        if flight.failed:
            raise RuntimeError("a wait for the device failed")
        landed, self.stalled = flight.landed or time.monotonic(), 0.0
        self.pace.note(flight.work, landed - begun, is_exact=polls > 0)
        return landed if polls else since

    def drains(self) -> bool:
        """Wait for all that was submitted. False if that does not end."""
        try:
            if self.last is not None and self.last.landed is None:
                with stops.Stoppable(GRACE_SECONDS if self.stalled else None):
                    self.wait(self.last, since=0)
        except (RuntimeError, TimeoutError, KeyboardInterrupt):
            return False
        return True

    def _note_stall(self, now: float) -> None:
        """Only time that is spent looking counts, and not that of a process which is suspended."""
        if self._is_software:
            self._cpu_of_waiters[threading.get_ident()] = time.thread_time()
            cpu = time.process_time() - sum(self._cpu_of_waiters.values())
            if abs(cpu - self._cpu_at_stall) > BUSY_SECONDS:
                self.stalled, self._cpu_at_stall = 0.0, cpu
        self.stalled += min(now - self._looked, stops.WAKE_SECONDS)
        self._looked = now
        if self.stalled > STUCK_SECONDS:
            raise StuckError(f"it has finished no work for {STUCK_SECONDS} s")
