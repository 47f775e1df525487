"""The scratch buffers of a session. Its plans take turns, so they share them.

A plan's nth largest slot is the pool's nth buffer. When one plan outgrows a buffer, the others
move into the new one at the end of that run, and so the old one is freed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol
from weakref import WeakSet, WeakValueDictionary

from wgonnx.gpu.device import Buffer, Device, with_headroom

MIN_SCRATCH_BYTES = 64 << 10
"""Buffers are never smaller, so that a short sequence can grow for a while without new ones."""


class Tenant(Protocol):
    def move(self) -> None:
        """Take the pool's present buffers."""


class ScratchPool:
    """No buffer grows past `part_bytes`, which is the most that a shader can bind."""

    def __init__(self, device: Device, part_bytes: int) -> None:
        self.device, self.part_bytes = device, part_bytes
        self.runs = 0
        """How many runs have begun. Caches of buffers and bind groups size themselves by one."""
        self._buffers: WeakValueDictionary[int, Buffer] = WeakValueDictionary()  # Plans hold them.
        self._tenants: WeakSet[Tenant] = WeakSet()
        self._has_grown = False

    def begin_run(self) -> None:
        self.runs += 1

    def end_run(self) -> None:
        if self._has_grown:
            for tenant in list(self._tenants):
                tenant.move()
            self._has_grown = False

    def take(self, tenant: Tenant, sizes: Sequence[int]) -> list[Buffer]:
        """Different buffers of at least these sizes. Only the first that are made fit exactly."""
        buffers, is_first = [], not self._tenants
        self._tenants.add(tenant)
        for rank, size in enumerate(sizes):
            if (buffer := self._buffers.get(rank)) is None or buffer.size < size:
                wanted = max(size if is_first else self.roomy(size), MIN_SCRATCH_BYTES)
                buffer = self._buffers[rank] = self.device.buffer(wanted)
                self._has_grown |= not is_first
            buffers.append(buffer)
        return buffers

    def roomy(self, size: int) -> int:
        return max(size, min(with_headroom(size), self.part_bytes))
