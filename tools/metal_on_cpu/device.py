"""As much of a wgpu device as wgonnx uses, with Metal's limits. All work is done in `submit`."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import wgpu

from metal_on_cpu import toolchain, translate
from wgonnx.gpu.device import BASELINE_LIMITS

SLOTS_PER_GROUP = 64
"""As in to_msl/main.rs."""

_dispatch = ctypes.CDLL(str(toolchain.LANES), ctypes.RTLD_GLOBAL).dispatch
_running = threading.Lock()


class Buffer:
    map_state = "unmapped"

    def __init__(self, device: Device, size: int, usage: int) -> None:
        self._device = device
        self.size, self.usage, self.data = size, usage, np.zeros(size, np.uint8)

    def map_sync(self, mode: str, offset: int, size: int) -> None:
        """Its memory is the host's already."""

    def read_mapped(self, offset: int, size: int, copy: bool) -> Any:
        return self.data[offset : offset + size]

    def unmap(self) -> None:
        """And stays so."""


@dataclass(frozen=True)
class Module:
    code: str
    checked: bool


class Encoder:
    """It is its own pass and its own command buffer."""

    def __init__(self) -> None:
        self.work: list[Callable[[], object]] = []
        self._bound: dict[int, Any] = {}
        """By slot, the bytes that are bound."""

    def begin_compute_pass(self) -> Encoder:
        return self

    finish = begin_compute_pass

    def end(self) -> None:
        self._bound = {}

    def set_pipeline(self, kernel: translate.Kernel) -> None:
        self._kernel = kernel

    def set_bind_group(self, number: int, group: list[Any], offsets: Sequence[int] = ()) -> None:
        for binding, entry in enumerate(group):
            part = entry["resource"]
            start = part["offset"] + (offsets[binding] if offsets else 0)
            bound = part["buffer"].data[start : start + part["size"]]
            self._bound[SLOTS_PER_GROUP * number + binding] = bound

    def dispatch_workgroups(self, columns: int, rows: int) -> None:
        self.work.append(partial(_run, self._kernel, dict(self._bound), columns, rows))

    def clear_buffer(self, buffer: Buffer) -> None:
        self.work.append(partial(buffer.data.fill, 0))

    def copy_buffer_to_buffer(
        self, source: Buffer, start: int, target: Buffer, offset: int, size: int
    ) -> None:
        into = target.data[offset : offset + size]
        self.work.append(partial(np.copyto, into, source.data[start : start + size]))


def _run(kernel: translate.Kernel, bound: dict[int, Any], columns: int, rows: int) -> None:
    slots = 2 * SLOTS_PER_GROUP
    buffers, sizes = (ctypes.c_void_p * slots)(), (ctypes.c_uint * slots)()
    for slot, data in bound.items():
        buffers[slot], sizes[slot] = data.ctypes.data, data.size
    _dispatch(kernel.entry, buffers, sizes, columns, rows, kernel.lanes, kernel.lanes_meet)


class Queue:
    def write_buffer(self, buffer: Buffer, offset: int, data: Any) -> None:
        buffer.data[offset : offset + data.nbytes] = np.frombuffer(data, np.uint8)

    def read_buffer(self, buffer: Buffer, offset: int = 0, size: int | None = None) -> memoryview:
        return buffer.data[offset:][:size].copy().data

    def submit(self, encoders: list[Encoder]) -> None:
        with _running:
            for encoder in encoders:
                for step in encoder.work:
                    step()

    def on_submitted_work_done_sync(self) -> None:
        """It always is."""


class Device:
    features = frozenset({"shader-f16", "shader-int64", "subgroup"})
    limits = BASELINE_LIMITS | {
        "max-storage-buffers-per-shader-stage": 31,
        "max-compute-workgroup-storage-size": 32 << 10,
    }
    create_command_encoder = Encoder

    def __init__(self, mode: str) -> None:
        self._mode, self.queue = mode, Queue()
        info = {"device": f"clang, in {mode} mode", "description": "", "vendor": ""}
        info |= {"adapter_type": "IntegratedGPU", "backend_type": "Metal"}
        self.adapter = SimpleNamespace(info=info)

    def create_buffer(self, size: int, usage: int) -> Buffer:
        return Buffer(self, size, usage)

    def create_buffer_with_data(self, data: Any, usage: str) -> Buffer:
        flags = sum(wgpu.BufferUsage[name] for name in usage.split("|"))
        buffer = self.create_buffer(data.nbytes, flags)
        self.queue.write_buffer(buffer, 0, data)
        return buffer

    def create_shader_module(self, label: str, code: str) -> Module:
        return Module(code, checked=True)

    def create_unchecked_module(self, label: str, code: str) -> Module:
        return Module(code, checked=False)

    def create_compute_pipeline(
        self, label: str, layout: None, compute: dict[str, Any]
    ) -> translate.Kernel:
        module = compute["module"]
        return translate.compiled(module.code, self._mode, checked=module.checked)

    def create_bind_group(self, layout: None, entries: list[Any]) -> list[Any]:
        return entries

    def create_bind_group_layout(self, **description: Any) -> None:
        """The shader says what it binds."""

    create_pipeline_layout = create_bind_group_layout
