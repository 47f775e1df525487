"""A wgpu device, which sessions share: its buffers, its health, and how it is opened."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakSet, WeakValueDictionary, finalize

import numpy as np

from wgonnx.errors import DeviceError, InputError
from wgonnx.gpu import adapters, address_space
from wgonnx.gpu.failures import DeviceUse
from wgonnx.gpu.pipelines import Layout, Pipelines
from wgonnx.gpu.queue import COPY_DST, COPY_SRC, STORAGE, UNIFORM, Queue

UNIFORM_ALIGNMENT = 256
DOUBLED_BYTES = 1 << 20
"""A buffer that grows doubles up to this size. A larger one gets a quarter more at most."""
OPTIONAL_FEATURES = ("shader-f16", "shader-int64", "subgroup", "timestamp-query")
BASELINE_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
}


@dataclass(eq=False)
class Buffer:
    """Device memory. It is freed by dropping it: `destroy()` would abort pending work."""

    raw: Any
    size: int
    number: int = field(default_factory=itertools.count().__next__)
    """No other buffer ever has it."""


def with_headroom(size: int) -> int:
    """The bytes for a buffer that has been outgrown, and so may be again."""
    step = 1 << max(size - 1, 0).bit_length()
    step = step if step <= DOUBLED_BYTES else step // 8
    return -(-size // step) * step


_wrappers: WeakValueDictionary[int, Device] = WeakValueDictionary()
"""By the id of the wgpu device, which its wrapper keeps alive."""


class Device:
    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.loss: str | None = None
        """Why it can no longer be used."""
        self.users: set[DeviceUse] = set()
        self._process = os.getpid()
        self._buffers: WeakSet[Buffer] = WeakSet()
        self._listing = threading.Lock()
        self.info = dict(raw.adapter.info)
        self.description = adapters.describe(self.info)
        self._is_software = adapters.is_software(self.info)
        self.limits: dict[str, int] = dict(raw.limits)
        self.features = frozenset(raw.features)
        self.counts: Counter[str] = Counter()
        """How many pipelines, bind groups, buffers, dispatches, submits and readbacks so far."""
        self._steps: tuple[int, Any] = (0, None)
        with self.in_use():
            self.pipelines = Pipelines(raw, self.description, self.limits, self.counts)
            self.queue = Queue(raw, self.pipelines, is_software=self._is_software)
        _wrappers[id(raw)] = self
        finalize(self, _let_go, self.queue, self._process)
        if not self.queue.runs_shaders:
            message = f"{self.description} does not run its shaders, so its results mean nothing"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    @property
    def live_bytes(self) -> int:
        """The size of all the buffers that we have made and still hold."""
        with self._listing:
            return sum(buffer.size for buffer in self._buffers)

    def buffer(self, size: int, usage: int = STORAGE | COPY_SRC | COPY_DST) -> Buffer:
        size = max(16, -(-size // 16) * 16)  # An array of vec4 needs whole elements.
        self.require_room(size)
        self.counts["buffers"] += 1
        buffer = Buffer(self.raw.create_buffer(size=size, usage=usage), size)
        self.queue.fresh_bytes += size
        with self._listing:
            self._buffers.add(buffer)
        return buffer

    def require_room(self, size: int) -> None:
        """Before the driver is asked for so many bytes, for a buffer or for an upload."""
        is_tight = self._is_software and not address_space.has_room(size)
        if is_tight and self.live_bytes + size > address_space.SURE_BYTES:
            raise MemoryError

    def require_usable(self, buffer: Buffer) -> None:
        """Submitting work on a mapped or destroyed buffer would end the process."""
        import wgpu

        if buffer.raw.map_state != "unmapped":
            raise InputError("an Array's buffer is mapped: unmap it first")
        layout = Layout(has_sizes=False, writable=(False,), has_steps=False)
        try:
            self.pipelines.bind_group(layout, [(buffer.raw, 0, 4)])
        except wgpu.GPUError as error:
            self.require_alive(probe=True)
            raise InputError("an Array's buffer has been destroyed") from error

    def bind_group(
        self, layout: Layout, sizes: tuple[Buffer, int, int] | None, buffers: Sequence[Buffer]
    ) -> Any:
        """`sizes` is a uniform buffer, with the offset and the length of this shader's part."""
        limit = self.limits["max-storage-buffer-binding-size"] // 16 * 16
        ranges = [*filter(None, [sizes]), *((b, 0, min(b.size, limit)) for b in buffers)]
        self.counts["bind groups"] += 1
        return self.pipelines.bind_group(layout, [(b.raw, *span) for b, *span in ranges])

    def step_numbers(self, count: int) -> Any:
        """Two bindings in which the offset `UNIFORM_ALIGNMENT * n` holds n, for n below `count`."""
        known, group = self._steps
        if count > known:
            known = max(256, 1 << (count - 1).bit_length())
            table = np.zeros((known, UNIFORM_ALIGNMENT // 4), np.uint32)
            table[:, 0] = np.arange(known)
            buffer = self.buffer(table.nbytes, UNIFORM | COPY_DST)
            self.queue.write(buffer.raw, 0, table.reshape(-1).view(np.uint8))
            group = self.pipelines.bind_steps(buffer.raw)
            self._steps = known, group
        return group

    def in_use(self, timeout: float | None = None) -> DeviceUse:
        """The context of all use of the device. It can be stopped, and its errors are ours."""
        return DeviceUse(self, timeout)

    def is_lost(self) -> bool:
        """wgpu only logs a loss, so we try the device and read the complaint."""
        import wgpu

        if self.loss is None:
            try:
                self.raw.create_buffer(size=16, usage=STORAGE)
            except wgpu.GPUError as error:
                if "lost" in str(error):
                    self.loss = "it was reset, removed or destroyed, or ran out of memory"
        return self.loss is not None

    def require_alive(self, *, probe: bool = False) -> None:
        self.require_same_process()
        if self.loss or (probe and self.is_lost()):
            raise DeviceError(
                f"the device on {self.description} is lost: {self.loss}.\n"
                "  Its sessions and Arrays are gone with it. A new Session opens a new device."
            )

    def abandon(self) -> None:
        """Never release it, since that would wait for work which may not end."""
        _keep_for_ever(self)

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def require_same_process(self) -> None:
        if self.is_inherited:
            raise DeviceError(
                "this process was forked after the GPU was opened, and any use of it would hang.\n"
                "  Use multiprocessing's 'spawn' start method, or fork before the first Session."
            )


def open_device(*, baseline: bool = False) -> Device:
    """A new device on the best adapter that opens.

    `baseline` asks for no more than WebGPU guarantees.
    """
    return adapters.open_best(partial(_open, baseline=baseline))


def _open(adapter: Any, *, baseline: bool) -> Device:
    import wgpu

    features = [name for name in OPTIONAL_FEATURES if name in adapter.features]
    try:
        raw = adapter.request_device_sync(
            required_features=[] if baseline else features,
            required_limits=BASELINE_LIMITS if baseline else {},
        )
    except (RuntimeError, wgpu.GPUError) as error:
        raise DeviceError(" ".join(str(error).split())) from error
    return Device(raw)


_shared: list[Device] = []
_opening = threading.Lock()


def default_device() -> Device:
    """The device that sessions share unless they are given one. It opens on first use."""
    _refuse_fork()
    with _opening:
        if not _shared or _shared[0].is_lost():
            _shared[:] = [open_device(baseline=os.environ.get("WGONNX_BASELINE") == "1")]
        return _shared[0]


def device_for(given: Any) -> Device:
    """The one wrapper of the wgpu device that a user has given, or else the default device."""
    if given is None or isinstance(given, Device):
        return given or default_device()
    import wgpu

    if not isinstance(given, wgpu.GPUDevice):
        raise InputError(f"device must be a wgpu.GPUDevice, not {given!r}")
    _refuse_fork()
    with _opening:
        return _wrappers.get(id(given)) or Device(given)


def device_of(buffer: Any) -> Device:
    """The device that a user's wgpu buffer lives on."""
    import wgpu

    if not isinstance(buffer, wgpu.GPUBuffer):
        raise InputError(f"from_buffer takes a wgpu.GPUBuffer, not a {type(buffer).__name__}")
    return device_for(buffer._device)  # WebGPU has no public way to ask.


def _refuse_fork() -> None:
    """The child of a process that has any device hangs even on a new one."""
    for reference in _wrappers.valuerefs():
        if (device := reference()) is not None:
            device.require_same_process()


def _abandon_devices() -> None:
    """Releasing a device waits for driver threads, which a forked child lacks."""
    for device in _wrappers.values():
        device.abandon()


def _let_go(queue: Queue, process: int) -> None:
    """Before a device is released, also at exit. wgpu would wait for its work with no limit."""
    if os.getpid() == process and not queue.drains():
        _keep_for_ever(queue)


def _keep_for_ever(owner: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_devices)
