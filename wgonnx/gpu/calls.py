"""The calls into wgpu that every run makes, through wgpu-py's public API.

`gpu/native.py` makes the same calls at a fraction of the cost, wherever it can.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True, eq=False)
class Command:
    """One dispatch, ready to record."""

    pipeline: Any
    group: Any
    columns: int = 1
    rows: int = 1
    work: int = 0
    """In multiply-adds, for one step."""
    steps: int | None = None
    """How often it runs in turn. None if its shader asks for neither a step nor a slice."""
    sliceable: int = 0
    """Its workgroups, if its shader can do them a slice at a time."""
    dispatch: Any = None
    """What it stands for in the plan, for profiles."""


@dataclass(slots=True, eq=False)
class Flight:
    """A submit. Times are those of `time.monotonic`."""

    work: int
    sent: float
    passes: int
    """How many the device has been given, up to this one's last."""
    landed: float | None = None
    """When the host heard that it had ended."""
    failed: bool = False


class Encoder:
    """The commands of one submit. It takes wgpu-py's objects."""

    def __init__(self, device: Any) -> None:
        self._device, self.raw = device, device.create_command_encoder()
        self._pass: Any = None

    def begin_pass(self, **options: Any) -> None:
        self._pass = self.raw.begin_compute_pass(**options)

    def end_pass(self) -> None:
        self._pass.end()

    def dispatch(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self._pass.set_pipeline(command.pipeline)
            self._pass.set_bind_group(0, command.group)
            self._pass.dispatch_workgroups(command.columns, command.rows)

    def number(self, table: Any, offsets: Sequence[int]) -> None:
        """Bind the numbers of a step and a slice."""
        self._pass.set_bind_group(1, table, offsets)

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        self.raw.copy_buffer_to_buffer(source, start, target, offset, size)

    def clear(self, buffer: Any) -> None:
        self.raw.clear_buffer(buffer)

    def submit(self) -> None:
        self._device.queue.submit([self.raw.finish()])


class Calls:
    """wgpu-py can only wait by blocking, so these waits cannot be stopped."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.poll: Callable[[], object] = partial(_finish_all, device)
        """Gives true once the device has nothing left to do."""

    def encoder(self) -> Encoder:
        return Encoder(self._device)

    def write(self, buffer: Any, offset: int, data: NDArray[np.uint8]) -> None:
        self._device.queue.write_buffer(buffer, offset, data)

    def watch(self, flight: Flight) -> None:
        """Have the flight land, in some `poll`, once all that is submitted has run."""

    def map(self, buffer: Any, size: int, flight: Flight) -> None:
        """The same, once the start of this buffer can be read."""
        buffer.map_sync("READ", 0, size)
        flight.landed = time.monotonic()

    def mapped(self, buffer: Any, size: int) -> memoryview:
        """Valid until `unmap`."""
        return memoryview(buffer.read_mapped(0, size, copy=False)).cast("B")

    def unmap(self, buffer: Any) -> None:
        buffer.unmap()


def _finish_all(device: Any) -> bool:
    device.queue.on_submitted_work_done_sync()
    return True
