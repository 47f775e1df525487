"""The calls of `gpu/calls.py`, made straight to wgpu-native. They are most of a small run's cost.

wgpu-py wraps each encoder and pass in an object, and captures errors around each call. Errors in
recording surface only when the encoder is finished, so those calls go through `lib` and do
without. Calls through `libf` raise as usual.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from wgpu.backends.wgpu_native._api import ffi, lib, libf

from wgonnx.gpu.calls import Calls, Command, Encoder, Flight

_NULL = ffi.NULL
_set_pipeline = lib.wgpuComputePassEncoderSetPipeline
_set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
_dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
# It is declared to return a word, but sets only the lowest byte.
_poll = ffi.cast("uint8_t (*)(WGPUDevice, WGPUBool, void *)", lib.wgpuDevicePoll)
_NO_OFFSETS = ffi.new("uint32_t []", 1)

_waiting: dict[Any, Flight] = {}
"""By a ticket, which wgpu takes for a pointer and hands back."""
_tickets, _FIRST_TICKET = itertools.count(), ffi.cast("char *", 1)


def _land(status: int, message: Any, ticket: Any, _: Any) -> None:
    flight = _waiting.pop(ticket)
    flight.failed = status != lib.WGPUMapAsyncStatus_Success  # Both kinds of status number it so.
    flight.landed = time.monotonic()


_on_map = ffi.callback("WGPUBufferMapCallback", _land)
_on_done = ffi.callback("WGPUQueueWorkDoneCallback", _land)


def _callback_info(callback: Any, flight: Flight) -> tuple[Any, ...]:
    _waiting[ticket := _FIRST_TICKET + next(_tickets)] = flight
    return _NULL, lib.WGPUCallbackMode_AllowProcessEvents, callback, ticket, _NULL


class NativeEncoder(Encoder):
    raw = _pass = None

    def __init__(self, device: Any, queue: Any) -> None:
        self._queue = queue
        self.raw = libf.wgpuDeviceCreateCommandEncoder(device, _NULL)

    def __del__(self, lib: Any = lib) -> None:  # The module's names may be gone at exit.
        if self._pass is not None:
            lib.wgpuComputePassEncoderRelease(self._pass)
        if self.raw is not None:
            lib.wgpuCommandEncoderRelease(self.raw)

    def begin_pass(self, **options: Any) -> None:
        self._pass = lib.wgpuCommandEncoderBeginComputePass(self.raw, _NULL)

    def end_pass(self) -> None:
        ended, self._pass = self._pass, None
        lib.wgpuComputePassEncoderEnd(ended)
        lib.wgpuComputePassEncoderRelease(ended)

    def dispatch(self, commands: Iterable[Command]) -> None:
        handle = self._pass
        for command in commands:
            _set_pipeline(handle, command.pipeline._internal)
            _set_bind_group(handle, 0, command.group._internal, 0, _NO_OFFSETS)
            _dispatch(handle, command.columns, command.rows, 1)

    def number(self, table: Any, offsets: Sequence[int]) -> None:
        _set_bind_group(self._pass, 1, table._internal, 2, offsets)

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            self.raw, source._internal, start, target._internal, offset, size
        )

    def clear(self, buffer: Any) -> None:
        lib.wgpuCommandEncoderClearBuffer(self.raw, buffer._internal, 0, buffer.size)

    def submit(self) -> None:
        finished = libf.wgpuCommandEncoderFinish(self.raw, _NULL)
        lib.wgpuQueueSubmit(self._queue, 1, [finished])
        lib.wgpuCommandBufferRelease(finished)


class NativeCalls(Calls):
    """Its polls never block. One that does holds a lock which the next submit needs."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._handle, self._queue = device._internal, device.queue._internal
        self.poll = partial(_poll, self._handle, False, _NULL)

    def encoder(self) -> Encoder:
        return NativeEncoder(self._handle, self._queue)

    def write(self, buffer: Any, offset: int, data: NDArray[np.uint8]) -> None:
        address = ffi.from_buffer(data)
        libf.wgpuQueueWriteBuffer(self._queue, buffer._internal, offset, address, data.size)

    def watch(self, flight: Flight) -> None:
        lib.wgpuQueueOnSubmittedWorkDone(self._queue, _callback_info(_on_done, flight))

    def map(self, buffer: Any, size: int, flight: Flight) -> None:
        info = _callback_info(_on_map, flight)
        libf.wgpuBufferMapAsync(buffer._internal, lib.WGPUMapMode_Read, 0, size, info)

    def mapped(self, buffer: Any, size: int) -> memoryview:
        start = lib.wgpuBufferGetConstMappedRange(buffer._internal, 0, size)
        if start == _NULL:
            raise RuntimeError("the results of a run cannot be read")
        return memoryview(ffi.buffer(start, size))

    def unmap(self, buffer: Any) -> None:
        lib.wgpuBufferUnmap(buffer._internal)
