"""The scratch buffers of a session. Its plans take turns, so they share them."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakSet

from wgonnx.gpu.device import Buffer, Device

MIN_SCRATCH_BYTES = 64 << 10
"""Buffers are never smaller, so that a short sequence can grow for a while without new ones."""


class ScratchPool:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.runs = 0
        """How many runs have begun. Caches of buffers and bind groups size themselves by one."""
        self._buffers: WeakSet[Buffer] = WeakSet()  # Plans hold them.

    def begin_run(self) -> None:
        self.runs += 1

    def take(self, sizes: Sequence[int]) -> list[Buffer]:
        """Different buffers of at least these sizes."""
        free = sorted(self._buffers, key=lambda buffer: buffer.size)
        buffers = []
        for size in sizes:
            if (buffer := next((buffer for buffer in free if buffer.size >= size), None)) is None:
                self._buffers.add(buffer := self.device.buffer(max(size, MIN_SCRATCH_BYTES)))
            else:
                free.remove(buffer)
            buffers.append(buffer)
        return buffers
